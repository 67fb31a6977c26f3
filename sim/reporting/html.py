"""Writes a report: one self-contained HTML file, from a template that extends `page.jinja`."""

import io
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import jinja2
import matplotlib
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from sim.common import output
from sim.common.errors import InputError
from sim.config.plan import File
from sim.config.points import SETTINGS
from sim.reporting import phrases
from sim.reporting.caveats import config_warnings
from sim.reporting.results import finished, swept_keys, value_text
from sim.running.rebuild import Row, stored
from sim.running.study import Study

#: Scenarios beyond these get no charts of their own.
MAX_DETAILED = 12
_SVG_METADATA = ("Creator", "Date", "Format", "Type")


def write_page(study: Study, results: pd.DataFrame, out: File, **values: object) -> None:
    """Fill in `report.jinja` of the study's package with `values`. All text is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(chart=_chart, phrases=phrases, value_text=value_text)
    templates.globals.update(SETTINGS=SETTINGS, MAX_DETAILED=MAX_DETAILED)
    frame = finished(study, results)
    keys = swept_keys(frame)
    setups = frame.drop_duplicates(["device", "workload", *keys]).to_dict("records")
    notes = (text for row in setups for text in stored(row, "provenance").get("notes", ()))
    failed = results.reset_index(drop=True).drop(index=frame.index)
    columns = [*study.axes, *swept_keys(results), *(["error"] if "error" in results else [])]
    page = templates.get_template(f"studies/{study.name}/report.jinja").render(
        frame=frame,
        keys=keys,
        failed=failed[columns],
        notes=dict.fromkeys(map(str, notes)),
        warnings=config_warnings(setups),
        settings=_settings(setups),
        **values,
    )
    output.write_bytes(page.encode(errors="replace"), out)


def _settings(rows: Iterable[Row]) -> list[list[str]]:
    """Each setting, the device or workload that has it, and the values that it takes."""
    values: dict[tuple[str, str], dict[str, None]] = {}
    for row in rows:
        for key, value in stored(row, "settings").items():
            owner = row.get(key.partition(".")[0], "")
            values.setdefault((key, str(owner)), {})[str(value)] = None
    return [[key, owner, ", ".join(each)] for (key, owner), each in sorted(values.items())]


def _chart(plot: Callable[..., Figure], rows: pd.DataFrame, **options: object) -> Markup:
    """Inline SVG whose labels are real text, or the reason why there is no chart."""
    try:
        figure = plot(rows, **options)
    except InputError as error:
        return Markup('<p class="quiet">No chart: {}.</p>').format(error)
    drawing = io.StringIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pmwal"}),
        warnings.catch_warnings(),
    ):
        # The browser draws the text, with fonts that Matplotlib does not know.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(_SVG_METADATA))
    body = drawing.getvalue().partition("<svg")[2]
    # HTML knows SVG's namespaces, and without their addresses the file names no host at all.
    body = re.sub(r' xmlns(:xlink)?="[^"]*"', "", body, count=2)
    start = Markup('<figure><svg role="img" aria-label="{}"').format(figure.get_suptitle())
    return start + Markup(f"{body}</figure>")
