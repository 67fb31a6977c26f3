"""CSV traces of record sizes and commits."""

import pytest

import sim
from sim.common.errors import InputError
from sim.inputs import read_workload


def transactions(path):
    trace, _ = read_workload(path)
    return [trace.transaction(n).record_bytes for n in range(trace.transaction_count)]


@pytest.mark.parametrize(
    "text",
    [
        "size,commit\n100,0\n1234,1\n140,1\n",
        "Shard 3\r\n\r\nCommit;Record size (bytes)\r\nFALSE;100\r\nTRUE;1.234\r\nTRUE;140\r\n",
        'time,size_bytes,commit\n1,100,\n2,"1,234",yes\n3,140,yes\n',
        "bytes\tcommit\n100.0\t0\n1234.0\t1\n140B\t1\n",
        "sep=;\nsize;commit\n1.000E+02;0\n1.234E+03;1\n1.400E+02;1\n",
        "size,commit\n100\n1234\n0,1\n140\n,1\n",
        "size,commit,txn\n140,0,b\n100,0,a\n1234,1,a\n0,1,b\n",
        "txn,size,commit\n#1,100,0\n#1,1234,1\n# shard 2, 15\n2,140,1\n",
        "op,size,commit\nput,100,0\nput,1234,1\nput,140,1\nTotal,1474,2\nAverage:,491,\n",
    ],
)
def test_the_same_trace_however_it_is_saved(save, text):
    assert sorted(transactions(save(text))) == [(100, 1234), (140,)]


def test_a_trace_of_many_windows_is_kept_whole(save):
    found = transactions(save("size,commit\n" + "7,0\n8,0\n9,1\n" * 3000))
    assert found == [(7, 8, 9)] * 3000


def test_records_after_the_last_commit_keep_their_load_and_get_a_warning(save):
    trace, notes = read_workload(save("size,commit,note\n100,1,a\n50,0,b\n"))
    assert trace.transaction(0).record_bytes == (50, 100)
    assert any(note.startswith("warning") and "1 of the records" in note for note in notes)
    assert any("not used: 'note'" in note for note in notes)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("100,0\n", "has no commit"),
        ("", "has no commit"),
        ("100,1\n-5,1\n", "line 3: size is '-5'"),
        ("1.5,1\n", "line 2: size is '1.5', expected a whole number"),
        ("100,1\n#VALUE!,1\n", "line 3: size is '#VALUE!'"),
        ("1e12,1\n", "up to 1GiB"),
        ("1.000,1\n", "two readings"),
        ("100,2\n", "line 2: commit is '2', expected 1 or 0"),
        ("100,1\n0,1\n", "line 3: a commit without records"),
        (",0\n", "line 2: a record without a size"),
    ],
)
def test_a_bad_trace_names_the_line_and_the_cause(save, rows, message):
    with pytest.raises(InputError, match=message):
        read_workload(save("size,commit\n" + rows))


def test_two_columns_of_sizes_are_refused(save):
    with pytest.raises(InputError, match="two columns give the size"):
        read_workload(save("size,bytes,commit\n1,2,1\n"))


def test_a_sweep_flushes_each_commit_of_a_trace(save):
    path = save("size,commit\n140,1\n100,0\n180,1\n")
    point = {"design": "stock", "device": "nvme", "clients": 1, "jobs": 1, "resume": False}
    row = sim.sweep(workload=path, settings={"run.transactions": 100}, **point).iloc[0]
    assert (row["records_per_txn"], row["wal_bytes_per_txn"]) == (1.5, 210)
    assert row["commits_per_sync"] == 1
