import pytest

from crashsim._logs.oracle import check_promise

A, B, C, D = (100, b"a"), (200, b"b"), (300, b"c"), (400, b"d")
ONE_COMMITTED = [("appending", [A]), ("committed", 101), ("appending", [B]), ("appending", [C])]
BATCH = [("appending", [A]), ("appending", [B, C])]
TRUNCATING = [*ONE_COMMITTED, ("committed", 201), ("truncating", 200)]
RETRIED = [*ONE_COMMITTED, ("recovered", [A]), ("appending", [B])]
RACE = [("racing", b"a"), ("racing", b"b"), ("placed", B)]


@pytest.mark.parametrize(
    ("events", "allowed"),
    [
        ([], [[]]),
        (ONE_COMMITTED, [[A], [A, B], [A, B, C]]),
        (BATCH, [[], [A], [A, B, C]]),
        ([*BATCH, ("committed", 201)], [[A, B, C]]),
        (TRUNCATING, [[A, B], [A, B, C], [B], [B, C]]),
        ([*TRUNCATING, ("truncated", 200)], [[B], [B, C]]),
        ([*ONE_COMMITTED, ("recovered", [A, B])], [[A, B]]),
        (RETRIED, [[A], [A, B]]),
        ([*RACE, ("placed", A), ("committed", 201)], [[A, B]]),
    ],
)
def test_exactly_the_promised_recoveries_are_allowed(events, allowed):
    def is_allowed(found):
        try:
            check_promise(events, found)
        except AssertionError:
            return False
        return True

    subsets = [[r for i, r in enumerate([A, B, C, D]) if bits >> i & 1] for bits in range(16)]
    assert sorted(filter(is_allowed, subsets)) == sorted(allowed)


@pytest.mark.parametrize(
    ("events", "found", "message"),
    [
        (ONE_COMMITTED, [], "lost the record of 1 bytes at LSN 100"),
        (ONE_COMMITTED, [A, C], "hole"),
        (ONE_COMMITTED, [B, A], "hole"),
        (ONE_COMMITTED, [A, (200, b"x")], "torn"),
        (ONE_COMMITTED, [A, A], "torn"),
        (BATCH, [A, B], "split a batch"),
        (RETRIED, [A, B, C], "dropped before"),
        (RACE, [A, B, (300, b"a")], "torn"),
    ],
)
def test_a_broken_promise_is_named(events, found, message):
    with pytest.raises(AssertionError, match=message):
        check_promise(events, found)


def test_a_record_may_survive_before_its_writer_knows_its_lsn():
    check_promise(RACE, [A, B])
