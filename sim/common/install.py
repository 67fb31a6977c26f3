"""Ways in which an installation goes wrong, each reported with its cure."""

from importlib.util import find_spec
from pathlib import Path

from sim.common.errors import InstallError

INSTALL_CURE = "Run it with `uv run` from the checkout, or install it with `pip install .`"


def require_rust_core() -> None:
    """Refuse the checkout's `rust_core/` folder, which Python takes for an empty package."""
    spec = find_spec("rust_core")
    if spec is None or spec.origin is None:
        raise InstallError(f"pmwal's Rust core is not built for this Python. {INSTALL_CURE}")


def require_models() -> None:
    """Refuse a user's own `models.py` or `models/` that hides ours, without running it."""
    spec = find_spec("models")
    if spec is None or spec.origin is None:
        raise InstallError(f"pmwal's `models` package is missing. {INSTALL_CURE}")
    if Path(spec.origin).resolve().parent != Path(__file__).resolve().parents[2] / "models":
        raise InstallError(
            f"{spec.origin} hides pmwal's own `models` package. Use the `pmwal` command in place "
            "of `python -m sim`, work from another folder, or rename yours"
        )


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Refuse early a request that needs an optional library."""
    if find_spec(module) is None:
        raise InstallError(
            f"{purpose} needs {module}: install it with `pip install {module}`"
            f", or use pmwal's `{extra}` extra"
        )


def version() -> str:
    """The installed release of pmwal."""
    from importlib import metadata

    try:
        return metadata.version("pmwal")
    except metadata.PackageNotFoundError:
        return "unknown"
