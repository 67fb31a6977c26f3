from dataclasses import astuple

import pytest

from sim.common.errors import InputError
from sim.studies.predict.runs_file import read_runs

HEADER = "workload,scale,cores,sync_us,commit_delay_us,clients,tps,commits_per_sync"
CLEAN = f"""{HEADER},busy,host
tpcb,50,2,1104.5,0,1,8209,1.02,0.49,Zürich
insert-1k,,2,4,500,32,,,0.5,"a, b"
"""
RUNS = [
    ("tpcb", 50, 2, 1104.5, 0, 1, 8209, 1.02),
    ("insert-1k", None, 2, 4, 500, 32, None, None),
]


def read(path):
    return [astuple(run)[1:] for run in read_runs(path)[0].runs]


def test_the_saved_form_changes_nothing(save, saved_form):
    path = save(saved_form(CLEAN))
    assert read(path) == RUNS
    assert read_runs(path)[0].cells[0][-1] == "Zürich"


@pytest.mark.parametrize(
    "text",
    [
        "Runs, March;;\n;;\nWorkload;Scale;CORES;Sync (µs);Commit delay us;Clients;TPS;"
        "Commits per sync;;\ntpcb;50;2;1.104,5;0;1;8.209;1,02;;\n;;;\ninsert-1k;;2;4;500;32;;;;\n",
        f"sep=;\n{HEADER.replace(',', ';')}\ntpcb;50;2;1 104,5;0;1;8 209;1,02\n"
        "insert-1k;-;2;4,0;500;32\n",
        f"{HEADER}\n".replace(",", "\t") + "tpcb\t50\t2\t1,104.5\t0\t1\t8,209\t1.02\n"
        "insert-1k\tNA\t2\t4\t5e2\t32.0\t#N/A\t?\n",
        f'# a comment\n{HEADER}\n"tpcb", 50, 2, "1104,5", 0, 1, 8209, "1,02"\n{HEADER}\n'
        "# another\ninsert-1k,,2,4,500,32,,\nTotal,,4,,,33,8209,\n",
        "clients,tps,commits_per_sync,workload,scale,cores,sync_us,commit_delay_us\n"
        "1,8209,1.02,tpcb,50,2,1104.5,0\n32,,,insert-1k,,2,4,500\n",
    ],
)
def test_spreadsheet_forms_read_like_the_clean_file(text, save):
    assert read(save(text)) == RUNS


def test_only_empty_cells_are_filled_and_the_users_columns_are_kept(save):
    text = CLEAN.replace(",", ";").replace(".", ",").replace("a; b", "v1,5")
    table, _ = read_runs(save(text))
    assert table.header == [*HEADER.split(","), "busy", "host"]
    assert table.filled([(1.0, 1.0), (123456.7, 15.98765)]) == [
        ["tpcb", "50", "2", "1104.5", "0", "1", "8209", "1.02", "0.49", "Zürich"],
        ["insert-1k", "", "2", "4", "500", "32", "123460", "15.988", "0.5", "v1,5"],
    ]


def test_a_missing_commits_per_sync_is_added(save):
    table, _ = read_runs(save(HEADER.removesuffix(",commits_per_sync") + "\ntpcb,1,2,4,0,1,900\n"))
    assert table.filled([(1.0, 2.0)]) == [["tpcb", "1", "2", "4", "0", "1", "900", "2"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            f'{HEADER}\ntpcb,1,2,4,0,1,"8,209",1\n',
            "line 2: tps is '8,209', which may have decimals",
        ),
        (f"{HEADER}\ntpcb,1,2,4,0,1,8.209,1\n".replace(",", ";"), "line 2: tps is '8.209', which"),
        (f"{HEADER}\n\ntpcb,1,2,4,5,0,1,8209,1\n", "line 3: 9 cells under 8"),
        (f"{HEADER}\ntpcb,1,2,4ms,0,1,,\n", "line 2: sync_us is '4ms', not a number"),
        (f"{HEADER}\ntpcb,1,2,4,0,1,#DIV/0!,\n", "line 2: tps is '#DIV/0!'"),
        (f"{HEADER}\ntpcb,1,2,4,0,1,inf,\n", "line 2: tps is 'inf'"),
        (f"{HEADER}\ntpcb,1,2,4,0,1,0,\n", "line 2: tps is '0', expected a positive"),
        (f"{HEADER}\ntpcb,1,2,4,0,1.5,,\n", "line 2: clients is '1.5', expected a whole"),
        (f"{HEADER}\ntpcb,1,2,-4,0,1,,\n", "line 2: sync_us is '-4'"),
        (f"{HEADER}\ntpcb,1,,4,0,1,,\n", "line 2: cores is empty"),
        (f'{HEADER},n\ntpcb,1,2,4,0,1,,,"a\ntpcb,1,2,4,0,8,,,b\n', "line 2: a quotation mark"),
        (HEADER.replace("sync_us", "sync_ms") + "\n", r"no column sync_us \(found 'sync_ms'\)"),
        (f"{HEADER},TPS\n", "two columns named tps"),
        (f"{HEADER}\n", "no runs"),
        ("tpcb,1,2,4,0,1,900,1\n", "no header row"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_line(text, cause, save):
    with pytest.raises(InputError, match=cause):
        read_runs(save(text))


@pytest.mark.parametrize(
    ("row", "warned"), [("tpcb,1,2,4,0,8", False), ("insert-1k,2,4,0,8,900,1", True)]
)
def test_a_row_that_may_have_skipped_a_cell_gets_a_warning(row, warned, save):
    _, notes = read_runs(save(f"{HEADER}\n{row}\n"))
    assert any("line 2: fewer cells" in note for note in notes) == warned


def test_pgbenchs_own_output_is_named_with_what_it_lacks(sample, save):
    with pytest.raises(InputError, match=r"pgbench's output, which lacks .* sync time"):
        read_runs(save(sample("pgbench-text.txt")))
