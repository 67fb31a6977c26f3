"""`crashsim inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from sim.common.errors import EXIT_FAILED, InputError
from sim.common.install import require_rust_core
from sim.common.terminal import note

_SHOWN_BYTES = 48
_FIELDS = {
    "version": "format version",
    "label": "label of its records",
    "capacity_bytes": "capacity, bytes",
    "epoch": "epoch",
    "valid_header_copies": "whole header copies",
    "start_lsn": "start LSN",
    "committed_lsn": "committed LSN",
    "end_lsn": "end LSN",
}


def main(
    wal_file: Annotated[Path, Argument(metavar="WAL_FILE", help="A log's file.")],
    records: Annotated[bool, Option(help="List the records, and not only count them.")] = True,
    full: Annotated[
        bool, Option("--full", help=f"Show whole payloads, not their first {_SHOWN_BYTES} bytes.")
    ] = False,
) -> None:
    """Print a log's header, its records and why it ends.

    It changes nothing. Exits 1 if committed data is damaged.
    """
    require_rust_core()
    import rust_core
    from rust_core import _inspect

    header: dict[str, Any] = {}
    count = payload_bytes = 0

    def on_header(found: dict[str, Any]) -> None:
        header.update(found)
        for key, title in _FIELDS.items():
            if found[key] is not None:
                print(f"{title:<21}{found[key]}")
        if found["whole_blocks"]:
            print(f"{'layout':<21}whole blocks")

    def on_record(lsn: int, payload: bytes) -> None:
        nonlocal count, payload_bytes
        if records and not count:
            print(f"\n{'LSN':>12}  {'bytes':>8}  payload")
        if records:
            print(f"{lsn:>12}  {len(payload):>8}  {_show(payload, full)}")
        count, payload_bytes = count + 1, payload_bytes + len(payload)

    try:
        _inspect(wal_file, on_header, on_record)
    except rust_core.Corrupt as error:
        note(f"damaged: {wal_file}: {error}")
        raise typer.Exit(EXIT_FAILED) from None
    except OSError:
        raise
    except rust_core.Error as error:
        raise InputError(f"{wal_file}: {error}") from None
    print(f"\n{count:,} record{'s' * (count != 1)}, {payload_bytes:,} bytes of payload.")
    print(f"The log ends at LSN {header['end_lsn']}: {header['ending']}.")
    if header["valid_header_copies"] < 2:
        print("One copy of the header is torn or damaged. Opening the log rewrites it.")
    if header["corrupt"]:
        print("Wal.open refuses it. Wal.salvage keeps the records before that, and drops the rest.")
        raise typer.Exit(EXIT_FAILED)


def _show(payload: bytes, full: bool) -> str:
    """Printable ASCII alone, so that no payload can steer the terminal or forge a line."""
    shown = payload if full else payload[:_SHOWN_BYTES]
    return repr(shown).removeprefix("b") + ("..." if len(shown) < len(payload) else "")
