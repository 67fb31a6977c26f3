import json

import pytest

from models.devices.probe import probe_ns_per_op
from sim.common.errors import InputError
from sim.inputs import read_device

SAMPLE = "fio-fdatasync.json"


def job(latency_us, *, size=4096, depth=1, side="write", sync_us=0, group=0, **options):
    iops = depth * 1e6 / (latency_us + sync_us)
    measured = {"iops": iops, "total_ios": 1000, "io_bytes": 1000 * size, "io_kbytes": size}
    return {
        "jobname": "j",
        "groupid": group,
        "error": 0,
        "job options": {"rw": f"rand{side}", **options},
        side: {**measured, "lat_ns": {"mean": latency_us * 1000}},
        "sync": {"lat_ns": {"mean": sync_us * 1000}},
    }


def report(*jobs, **top):
    return json.dumps({"fio version": "fio-3.33", **top, "jobs": jobs}, indent=1)


def time_us(profile, op, size, depth=1):
    return probe_ns_per_op(profile, op, size, depth) / 1000


def test_a_synced_write_takes_the_writes_latency_plus_the_syncs(sample, save):
    profile, notes = read_device([save(sample(SAMPLE))])
    assert time_us(profile, "fdatasync", 2300) == pytest.approx(196.6, rel=0.01)
    assert profile.p99_ratio == pytest.approx(305152 / 188056, rel=0.001)
    assert "196.6 us" in notes[0]
    assert ["without --overwrite=1" in n for n in notes if n.startswith("warning")] == [True]


def test_the_saved_form_changes_nothing(sample, save, saved_form):
    assert read_device([save(saved_form(sample(SAMPLE)))]) == read_device([save(sample(SAMPLE))])


def test_notes_around_the_report_and_json_plus_bins_change_nothing(sample, save):
    text = sample(SAMPLE).replace('"percentile" : {', '"bins" : {"3680" : 1}, "percentile" : {')
    text = f"$ fio {{a,b}}.fio\nnote: queue depth will be capped at 1\n{text}\nDisk stats\n"
    assert read_device([save(text)]) == read_device([save(sample(SAMPLE))])


def test_direct_writes_without_a_sync_are_used_with_a_warning(save):
    profile, notes = read_device([save(report(job(6700), **{"global options": {"direct": "1"}}))])
    assert time_us(profile, "direct", 4096) == pytest.approx(6700, rel=0.01)
    assert (profile.queue_depth, profile.read_queue_depth, profile.read_latency_ns) == (1, 1, 6.7e6)
    assert "direct writes with no sync" in notes[-1]


def test_jobs_at_several_sizes_and_depths_fit_one_device_from_one_file_or_many(save):
    loads = [(4096, 1, 70), (4096, 4, 95), (4096, 32, 560), (262144, 1, 590)]
    jobs = [job(t, size=s, depth=d, group=g, direct="1") for g, (s, d, t) in enumerate(loads)]
    jobs.append(job(120, size=8192, side="read", group=9, direct="1"))
    reports = [report(each) for each in jobs]
    apart = [save(text, f"{index}.json") for index, text in enumerate(reports)]
    for paths in ([save(report(*jobs), "one")], [save("\n".join(reports), "joined")], apart):
        profile, _ = read_device(paths)
        for size, depth, measured_us in loads:
            assert time_us(profile, "direct", size, depth) == pytest.approx(measured_us, rel=0.08)
        assert time_us(profile, "read", 8192) == pytest.approx(120, rel=0.01)
        assert profile.origin("queue_depth").kind == "fitted"


def test_synced_and_unsynced_jobs_together_give_the_cost_of_the_cache_flush(save):
    jobs = job(20, direct="1"), job(20, sync_us=1600, group=1, direct="1", fdatasync="1")
    profile, notes = read_device([save(report(*jobs))])
    assert profile.flush_latency_ns == pytest.approx(1.6e6, rel=0.01)
    assert not any("no sync" in note for note in notes)


@pytest.mark.parametrize(
    ("jobs", "reading"),
    [
        ([job(10, sync_us=90, fsync="1", numjobs="3")] * 3, "4KiB at depth 3 take 100.0 us"),
        ([job(10, sync_us=90, fsync="4")], "16KiB at depth 1 take 130.0 us"),
        ([job(100, sync="dsync", iodepth="32", ioengine="psync")], "4KiB at depth 1 take 100.0"),
        ([job(100, sync="1", direct="1")], "direct, synced writes"),
    ],
)
def test_options_decide_what_one_operation_is(jobs, reading, save):
    assert reading in read_device([save(report(*jobs))])[1][0]


@pytest.mark.parametrize("entries", [1, 4])
def test_a_latency_from_the_rate_counts_the_threads_with_or_without_group_reporting(entries, save):
    # fio 3.33 lists no option that has no value, so nothing here says group_reporting.
    options = {"fsync": "1", "direct": "1", "ioengine": "libaio", "numjobs": "4"}
    jobs = [job(100, sync_us=900, depth=4 / entries, **options)] * entries
    assert "at depth 4 take 1000.0 us" in read_device([save(report(*jobs))])[1][0]


@pytest.mark.parametrize("turn", [{"wait_for": "j"}, {"startdelay": "60"}])
def test_a_job_that_waits_its_turn_is_a_load_of_its_own(turn, save):
    _, notes = read_device([save(report(job(50, direct="1"), job(50, direct="1", **turn)))])
    assert all("at depth 1 take 50.0 us" in note for note in notes[:2])


def merged(entry):
    return {**entry, "job_runtime": 2010, "write": {**entry["write"], "runtime": 1008}}


@pytest.mark.parametrize(
    ("jobs", "warning"),
    [
        ([job(900, sync="1"), job(5)], "at the same time as a job that is left out"),
        ([merged(job(900, sync="1"))], "adds up several jobs"),
        ([job(3500, sync="1"), job(3900, size=8192, group=1, sync="1")], "only 10 MB/s"),
    ],
)
def test_a_figure_that_may_not_be_the_disks_own_gets_a_warning(jobs, warning, save):
    _, notes = read_device([save(report(*jobs))])
    assert any(note.startswith("warning") and warning in note for note in notes)


def test_a_report_of_fio_2_has_microseconds_and_no_time_for_the_sync(save):
    write = {"io_bytes": 80000, "bw": 4000, "iops": 500.0, "lat": {"mean": 12.0}}
    old = {"jobname": "j", "job options": {"fdatasync": "1"}, "write": write}
    _, notes = read_device([save(report(old))])
    assert "8KiB at depth 1 take 2000.0 us" in notes[0]


def test_jobs_that_no_one_disk_explains_get_a_warning(save):
    _, notes = read_device([save(report(job(50, direct="1"), job(5000, group=1, direct="1")))])
    assert "from one disk" in notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (report(job(5)), "time the page cache"),
        (report(job(90, side="read", direct="1")), "no job that measures writes"),
        (report(job(5, direct="1", ioengine="null")), "does not measure a disk"),
        (report({**job(50, direct="1"), "error": 28}), "failed with error 28"),
        (report(), "has no jobs"),
        (report(job(50, direct="1")).replace("50000", "NaN"), "write.lat_ns.mean is 'nan'"),
        (report(job(50, direct="1")).replace("50000", "-1"), "write.lat_ns.mean is '-1'"),
        (report(job(50, direct="1")).replace('"lat_ns"', '"other"'), "mean is missing"),
        (report(job(50, direct="1"))[:150], "line 10: the report is cut short"),
        (report(job(50, direct="1")).replace('"error": 0', '"error": ?'), "line 7: invalid JSON"),
    ],
)
def test_an_unusable_report_gets_its_cause(text, cause, save):
    with pytest.raises(InputError, match=cause):
        read_device([save(text)])


def test_only_reports_of_fio_combine_and_only_pg_test_fsync_has_rows(sample, save):
    fio, fsync = save(sample(SAMPLE), "a"), save(sample("pg_test_fsync-pg15.txt"), "b")
    with pytest.raises(InputError, match="can be combined"):
        read_device([fio, fsync])
    with pytest.raises(InputError, match="has no row"):
        read_device([fio], "fsync")
