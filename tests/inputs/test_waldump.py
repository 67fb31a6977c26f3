import pickle
import re

import pytest

import sim
from models.trace import FORK_MASK, HAS_IMAGE, WILL_INIT, Totals
from sim.common.errors import InputError
from sim.inputs import read_workload
from sim.inputs.waldump import read_waldump

SAVEPOINTS = "waldump-pg15-savepoints.txt"


def listing(*records):
    """From (manager, size, xid, description)."""
    return "".join(
        f"rmgr: {manager:<11} len (rec/tot): {size:6}/{size:6}, tx: {xid:10}, "
        f"lsn: 0/{index + 1:08X}, prev 0/{index:08X}, desc: {description}\n"
        for index, (manager, size, xid, description) in enumerate(records)
    )


def insert(size, xid):
    return "Heap", size, xid, "INSERT off 1, blkref #0: rel 1663/5/7 blk 3"


def commit(xid):
    return "Transaction", 34, xid, "COMMIT 2026-01-01 00:00:00.000000 UTC"


def transactions(trace):
    return [trace.transaction(index) for index in range(trace.transaction_count)]


def warnings(notes):
    return " ".join(note for note in notes if note.startswith("warning: "))


# The first row is what `pg_waldump --stats` printed; the others were added up with awk.
@pytest.mark.parametrize(
    ("name", "totals"),
    [
        (SAVEPOINTS, Totals(3, 2, 30, 3183, 741)),
        ("waldump-pg15-tpcb.txt", Totals(64, 0, 400, 67424, 40380)),
        ("waldump-pg18-mixed.txt", Totals(4, 1, 41, 51993, 49508)),
    ],
)
def test_every_record_is_counted_and_lands_in_one_transaction(name, totals, sample, save):
    trace, _ = read_workload(save(sample(name)))
    assert trace.totals == totals
    found = transactions(pickle.loads(pickle.dumps(trace)))
    assert sum(t.committed for t in found) == totals.commits
    assert sum(len(t.record_bytes) for t in found) == totals.records
    assert sum(sum(t.record_bytes) for t in found) == totals.wal_bytes
    assert sum(sum(t.image_bytes) for t in found) == totals.image_bytes


def test_the_saved_form_changes_nothing(sample, save, saved_form):
    text = sample("waldump-pg15-savepoints-b.txt")
    assert read_workload(save(saved_form(text))) == read_workload(save(text))


def test_block_details_change_nothing(sample, save):
    detailed, _ = read_workload(save(sample("waldump-pg15-savepoints-b.txt")))
    assert detailed == read_workload(save(sample(SAVEPOINTS)))[0]


def test_savepoints_and_prepared_transactions_find_their_ends(sample, save):
    trace, notes = read_workload(save(sample(SAVEPOINTS)))
    _, rolled_back, parent, aborted, prepared = transactions(trace)
    assert (rolled_back.record_bytes, rolled_back.committed) == ((66, 64, 34), False)
    assert (parent.record_bytes, parent.committed) == ((61, 64, 66, 64, 54), True)
    assert not aborted.committed
    assert (prepared.record_bytes[:3], prepared.record_bytes[-1]) == ((61, 64, 274), 52)
    assert "two-phase" in warnings(notes)


def test_interleaved_transactions_are_told_apart_and_the_rest_joins_the_next_commit(save):
    records = [insert(101, 1), insert(102, 2), insert(50, 0), insert(103, 1), commit(2)]
    records += [insert(60, 9), commit(1), insert(104, 1), commit(1), insert(70, 0)]
    trace, _ = read_workload(save(listing(*records)))
    sizes = [t.record_bytes for t in transactions(trace)]
    assert sizes == [(102, 50, 34), (101, 103, 60, 34), (104, 70, 34)]


def test_references_carry_their_block_fork_image_and_initialisation(save):
    rel = "rel 1663/5/7"
    text = listing(
        ("Heap", 99, 1, f"UPDATE+INIT off 1, blkref #0: {rel} blk 9, blkref #1: {rel} blk 3 FPW"),
        ("Heap2", 99, 1, f"VISIBLE , blkref #0: {rel} fork vm blk 3 FPW for WAL verification"),
        ("LogicalMessage", 99, 1, 'MESSAGE prefix "a, blkref #1"'),
        insert(99, 1),
        commit(1),
    )
    trace, _ = read_workload(save(text))
    (new, new_flags), (old, old_flags) = trace.references(0)
    ((visibility, visibility_flags),) = trace.references(1)
    assert (new_flags, old_flags, visibility_flags) == (WILL_INIT, HAS_IMAGE, 2 & FORK_MASK)
    assert (new - old, visibility != old) == (6, True)
    assert [list(trace.references(i)) for i in (2, 3, 4)] == [[], [(old, 0)], []]


@pytest.mark.parametrize(
    ("manager", "kind", "flags"),
    [
        ("Gin", "INSERT_LISTPAGE", [WILL_INIT, 0]),
        ("Hash", "SPLIT_ALLOCATE_PAGE", [0, WILL_INIT]),
        ("BRIN", "REVMAP_EXTEND", [0, WILL_INIT]),
    ],
)
def test_the_new_pages_of_an_index_need_no_read(manager, kind, flags, save):
    blocks = "blkref #0: rel 1663/5/7 blk 1, blkref #1: rel 1663/5/7 blk 2"
    trace, _ = read_workload(save(listing((manager, 99, 1, f"{kind} , {blocks}"), commit(1))))
    assert list(trace.reference_flags) == flags


def test_a_prompt_and_pg_waldumps_closing_error_are_not_worth_a_warning(save):
    text = "me@db:~$ pg_waldump 01\nfirst record is after 0/1, at 0/28, skipping over 39 bytes\n"
    text += (
        listing(insert(99, 1), commit(1)) + "pg_waldump: Fehler: Fehler in WAL-Eintrag bei 0/2\n"
    )
    trace, notes = read_workload(save(text))
    assert (trace.totals.records, warnings(notes)) == (2, "")


def test_a_listing_pasted_from_a_web_page_is_read(sample, save):
    text = sample(SAVEPOINTS)
    assert read_workload(save(text.replace(" ", "\N{NO-BREAK SPACE}"))) == read_workload(save(text))


@pytest.mark.parametrize(
    "message",
    [
        "first record is after 0/2000000, at 0/2000A28, skipping over 2600 bytes",
        "erster Datensatz kommt nach 0/2000000, bei 0/2000A28, 2600 Bytes werden übersprungen",
        "先頭レコードが0/2000000の後の0/2000A28の位置にありました。2600バイト分をスキップしています",
    ],
)
def test_listings_of_single_segments_may_be_joined_in_any_language(message, save):
    first, second = listing(insert(99, 1), commit(1)).splitlines()
    trace, notes = read_workload(save(f"{first}\n{message}\n{second}\n"))
    assert (trace.totals.records, warnings(notes)) == (2, "")


@pytest.mark.parametrize("name", ["two\nlines", "a, blkref #0: rel 1/2/3 blk 4", "blkref #0: x"])
def test_a_name_that_the_application_chose_is_only_text(name, save):
    text = listing(
        ("Transaction", 99, 1, f"PREPARE gid {name}: 2026-01-01"),
        ("LogicalMessage", 99, 2, f'MESSAGE transactional, prefix "{name}"; payload (1 bytes): 68'),
        commit(2),
    )
    trace, _ = read_workload(save(text))
    assert (trace.totals.records, len(trace.reference_blocks)) == (3, 0)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda line: line[:60], "line 2: expected a pg_waldump record"),
        (lambda line: line[line.index("0/0") :], "line 2: expected a pg_waldump record"),
        (lambda line: "hello", "line 2: expected a pg_waldump record, found 'hello'"),
        (lambda line: line.replace("blk 3", "bl"), "line 2: expected a pg_waldump record"),
        (lambda line: line.replace("/    99", "/    9x"), "line 2"),
        (
            lambda line: line.replace("/    99", "/    50"),
            "line 2: no record has the lengths 99/50",
        ),
        (lambda line: line.replace("blk 3", "fork odd blk 3"), "line 2: cannot read blkref"),
    ],
)
def test_a_damaged_line_is_refused_with_its_number(damage, cause, save):
    lines = listing(insert(99, 1), insert(99, 1), commit(1)).splitlines()
    lines[1] = damage(lines[1])
    with pytest.raises(InputError, match=cause):
        read_workload(save("\n".join(lines)))


def test_a_listing_that_was_cut_in_its_last_line_is_read_with_a_warning(save):
    trace, notes = read_workload(save(listing(insert(99, 1), commit(1)) + "rmgr: Heap   len (r"))
    assert trace.totals.records == 2
    assert "line 3" in warnings(notes)


def test_a_filtered_listing_is_noticed(sample, save):
    text = re.sub(r"rmgr: Btree.*\n", "", sample(SAVEPOINTS))
    assert "first at line 3" in warnings(read_workload(save(text))[1])


def test_a_listing_without_a_commit_is_refused(save):
    with pytest.raises(InputError, match="no COMMIT"):
        read_workload(save(listing(insert(99, 1))))


def test_dominant_page_images_get_a_warning(save):
    text = listing(insert(99, 1), commit(1)).replace("/    99", "/  8000")
    assert "page images are 98%" in warnings(read_workload(save(text))[1])


def test_a_long_listing_is_counted_whole_and_sampled_from_end_to_end(save):
    # Records shrink along the log, as they do after a checkpoint.
    records = [r for n in range(40_000) for r in (insert(1100 - n // 40, n + 1), commit(n + 1))]
    trace, notes = read_waldump(save(listing(*records)), max_records=20_480)
    assert (trace.totals.records, trace.totals.commits) == (80_000, 40_000)
    assert 10_000 < len(trace.record_bytes) <= 20_480
    mean_bytes = sum(trace.record_bytes) / trace.transaction_count
    assert mean_bytes == pytest.approx(trace.totals.wal_bytes / 40_000, rel=0.07)
    assert "evenly spaced" in notes[-1]


@pytest.mark.parametrize("name", ["xlogdump94.txt", "xlogdump96.txt"])
def test_a_listing_from_before_version_10_is_refused(name, sample, save):
    with pytest.raises(InputError, match=r"line 1: .* older than version 10"):
        read_workload(save(sample(name)))


@pytest.mark.parametrize("width", [60, 80, 100, 120])
def test_wrapped_lines_are_refused_as_such(width, sample, save):
    text = sample("waldump-pg15-tpcb.txt")
    for wrapped in (re.sub(f"(.{{{width}}})", "\\1\n", text), sample("waldump-wrapped.txt")):
        with pytest.raises(InputError, match="lines were wrapped"):
            read_workload(save(wrapped))


def test_a_quoted_listing_reads_as_the_plain_one(sample, save):
    text = sample("waldump-pg15-savepoints-b.txt")
    quoted = re.sub("(?m)^", "> ", text.replace("_", r"\_").replace("#", r"\#"))
    assert read_workload(save(quoted)) == read_workload(save(text))


def test_a_commit_that_logged_nothing_else_is_not_flushed(sample, save):
    assert read_workload(save(sample("waldump-unlogged.txt")))[0].totals.unflushed_commits == 20
    for name in (SAVEPOINTS, "waldump-pg15-tpcb.txt", "waldump-pg18-mixed.txt"):
        assert read_workload(save(sample(name)))[0].totals.unflushed_commits == 0


@pytest.mark.parametrize(
    ("records", "unflushed"),
    [
        ([insert(60, 5), commit(6), commit(5)], 1),
        ([commit(4), insert(60, 5), commit(5)], 0),
        ([commit(4), insert(60, 5), commit(5), commit(6), commit(7)], 3),
        ([insert(60, 6), ("Transaction", 46, 5, commit(5)[3] + "; subxacts: 6")], 0),
        ([("Transaction", 50, 5, commit(5)[3] + "; rels: base/5/9")], 0),
    ],
)
def test_only_a_commit_with_no_work_before_it_counts_as_unflushed(records, unflushed, save):
    assert read_workload(save(listing(*records)))[0].totals.unflushed_commits == unflushed


@pytest.mark.parametrize(
    ("last", "rate"),
    [
        ("00:00:00.500000 UTC; inval msgs: x", 4),
        ("00:00:00.000000 UTC", 0),
        ("01:00:01.000000 BST", 0),
    ],
)
def test_the_rate_comes_from_the_times_of_the_commits(last, rate, save):
    text = listing(commit(1), commit(2), ("Transaction", 34, 3, f"COMMIT 2026-01-01 {last}"))
    assert read_workload(save(text))[0].totals.commits_per_s == rate


def test_unlogged_work_gains_nothing_from_persistent_memory(sample, save):
    path = save(sample("waldump-unlogged.txt"))
    options = {"design": "stock", "clients": 1, "replications": 1, "jobs": 1, "resume": False}
    options["settings"] = {"run.transactions": 500}
    rows = sim.sweep(workload=path, device=["ebs-gp3", "optane-100"], **options)
    assert rows["tps"][0] == pytest.approx(rows["tps"][1], rel=0.03)
