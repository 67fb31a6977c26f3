"""Run the notebooks again in place, and remake the README's chart.

    uv run python notebooks/refresh.py [NOTEBOOK...]

With arguments, it runs only those notebooks.
"""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import sim

FOLDER = Path(__file__).resolve().parent
CHART = FOLDER.parent / "docs" / "images" / "throughput.png"


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(
        notebook,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": FOLDER}},
    ).execute()
    nbformat.write(notebook, path)


def draw_chart() -> None:
    figure = sim.plot_throughput(sim.sweep("tradeoffs"), x="workload.records", relative=True)
    figure.savefig(CHART, dpi=120)


if __name__ == "__main__":
    for path in [Path(name) for name in sys.argv[1:]] or sorted(FOLDER.glob("*.ipynb")):
        print(path.name, file=sys.stderr)
        refresh(path)
    if not sys.argv[1:]:
        draw_chart()
