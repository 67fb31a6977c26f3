"""CPU time of the default sweep, a report on a listing and `tradeoffs`, with an empty cache.

    uv run python benchmarks/sweep_cpu.py [OTHER_CHECKOUT]

Another checkout, built with `uv sync`, is run in turns with this one, for comparison. Both have
their bytecode and Matplotlib's list of fonts made first, as on every run but the very first.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INPUTS = ROOT / "tests" / "data" / "inputs"


def cpu_s(python: Path, checkout: Path, arguments: list[str], kept: str) -> float:
    """One job, so that the whole time is that of a single child process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        command = [python, "-m", "sim", "sweep", "--jobs", "1", *arguments]
        environment = os.environ | {"XDG_CACHE_HOME": folder, "PYTHONPATH": str(checkout)}
        environment |= {"PYTHONPYCACHEPREFIX": kept, "MPLCONFIGDIR": kept}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(kept: str) -> None:
    report = [
        *("--device", f"{INPUTS / 'pg_test_fsync-pg15.txt'},optane-100,cxl"),
        *("--workload", str(INPUTS / "waldump-pg15-tpcb.txt")),
        *("--set", "host.cores=8", "--report", "report.html"),
    ]
    others = [Path(name).resolve() for name in sys.argv[1:]]
    warm_up = ["--design", "stock", "--clients", "1", "--report", "report.html", "--no-sensitivity"]
    cpu_s(Path(sys.executable), ROOT, warm_up, kept)
    for other in others:
        cpu_s(other / ".venv" / "bin" / "python", other, warm_up, kept)
    for name, arguments in {"default sweep": [], "report on a listing": report}.items():
        ours_s = cpu_s(Path(sys.executable), ROOT, arguments, kept)
        print(f"{name}: {ours_s:.1f} s", flush=True)
        for other in others:
            theirs_s = cpu_s(other / ".venv" / "bin" / "python", other, arguments, kept)
            print(f"  {ours_s / theirs_s:.2f} of the {theirs_s:.1f} s of {other.name}", flush=True)
    print(f"tradeoffs: {cpu_s(Path(sys.executable), ROOT, ['tradeoffs'], kept):.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        compare(folder)
