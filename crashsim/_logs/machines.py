"""The state machines behind `crashsim fuzz`."""

from collections import Counter
from collections.abc import Sequence

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from crashsim._logs.catalog import FORMAT_SIZES, MUTANTS, POLICIES, format_at, log_named
from crashsim._logs.driver import Driver, reopen
from crashsim._logs.examples import LINE_BYTES, footprint
from crashsim._logs.oracle import Record, check_promise
from crashsim._stateful import Crashing, Life
from crashsim.strategies import Crash, crashes, payloads
from rust_core import LogFull, Region

#: Three of the short ones fit in the smallest ring, and so does one of the long ones.
_SHORT, _ANY = payloads(max_size=104), payloads(max_size=256)
_CHOICE = st.integers(0, 11)


class LogMachine(Crashing):
    """Appends, commits and crashes: what every log can do."""

    sizes: Sequence[int] = (2048,)

    def __init__(
        self,
        log: str = "wal",
        policies: Sequence[str] = POLICIES,
        model: str = "word",
        reached: Counter[str] | None = None,
    ) -> None:
        super().__init__()
        self._kind, self._policies, self._model = log_named(log), policies, model
        if log in MUTANTS:
            self.sizes = [size for size in self.sizes if format_at(size) in MUTANTS[log].formats]
        #: How often each situation that matters came up.
        self.reached: Counter[str] = Counter() if reached is None else reached
        #: What was done, in words.
        self.steps: list[str] = []
        #: By LSN: the payloads that were last appended there, and the memory before that.
        self._written: dict[int, tuple[list[bytes], bytes]] = {}

    @property
    def _driver(self) -> Driver:
        driver: Driver = self._life.structure
        return driver

    def _tell(self, text: str) -> None:
        self.steps.append(text)
        super()._tell(text)

    @initialize(size=_CHOICE, policy=_CHOICE)
    def create(self, size: int, policy: int) -> None:
        self._policy = self._policies[policy % len(self._policies)]
        mem = Region(self.sizes[size % len(self.sizes)], self._model)
        self._begin(mem)
        self._tell(f"create a log of {len(mem)} bytes{self._in_policy()}")
        log = self._kind.create(mem, policy=self._policy)
        self._format = format_at(len(mem))
        #: Format 2 has moved the header's second copy from before the ring to after it.
        self._ring_offset = LINE_BYTES if self._format == 2 else log.start_lsn
        self._ring_bytes = len(mem) - log.start_lsn
        self._life.promise(("recovered", []))
        self._life.structure = Driver(log, self._life.promise)
        self.reached["histories"] += 1

    def _in_policy(self) -> str:
        return ""

    @rule(payload=_ANY)
    def append(self, payload: bytes) -> None:
        self._append([payload], commit=False)

    @rule(payload=_ANY)
    def append_and_commit(self, payload: bytes) -> None:
        self._append([payload], commit=True)

    @precondition(lambda self: self._driver.log.end_lsn in self._written)
    @rule(commit=st.booleans())
    def retry(self, commit: bool) -> None:
        """Append again, at the same LSN, what a recovery dropped."""
        self.reached["retries"] += 1
        self._append(self._written[self._driver.log.end_lsn][0], commit=commit)

    @rule(payloads=st.lists(_SHORT, min_size=2, max_size=4), crash=crashes(), commit=st.booleans())
    def crash_and_retry(self, payloads: list[bytes], crash: Crash, commit: bool) -> None:
        """Crash in a commit, then retry its first record: the sequence that can revive dropped
        records. Separate rules seldom happen to form it."""
        for payload in payloads:
            self._append([payload], commit=False)
        self.commit(back=0)
        self._life.end_step()
        self.crash([crash])
        if self._driver.log.end_lsn in self._written:
            self.retry(commit)

    @rule(back=_CHOICE)
    def commit(self, back: int) -> None:
        lsn = self._pick_lsn(back)
        self._tell(f"commit LSN {lsn}")
        self._driver.commit(lsn)

    @rule(payloads=st.lists(_SHORT, min_size=2, max_size=3), seed=st.integers(0, 2**16))
    def write_side_by_side(self, payloads: list[bytes], seed: int) -> None:
        if self._make_room(payloads, padded=True):
            self._tell(f"threads each append and commit: {_sizes(payloads)} (schedule {seed})")
            self._driver.race(self._life.mem, payloads, seed)

    @invariant()
    def reads_what_is_durable(self) -> None:
        self.reached["steps"] += 1
        check_promise(self._life.promised(), list(self._driver.log.records()))

    def _append(self, payloads: list[bytes], *, commit: bool) -> None:
        if not self._make_room(payloads):
            return
        mem, lsn = self._life.mem, self._driver.log.end_lsn
        what = "append and commit" if commit else "append"
        batch = "a batch of " if len(payloads) > 1 else ""
        self._tell(f"{what} {batch}{_sizes(payloads)} at LSN {lsn}")
        self._written[lsn] = (payloads, mem.load(0, len(mem)))
        self._driver.append(payloads, commit=commit)
        self.reached["wraps"] += self._lap(self._driver.log.end_lsn) - self._lap(lsn)

    def _make_room(self, payloads: list[bytes], *, padded: bool = False) -> bool:
        return bool(self._driver.log.end_lsn + sum(map(footprint, payloads)) <= len(self._life.mem))

    def _lap(self, end_lsn: int) -> int:
        """The lap of the last byte before `end_lsn`."""
        return int(max(0, end_lsn - 1 - self._ring_offset) // self._ring_bytes)

    def _pick_lsn(self, back: int) -> int:
        """The log's end, or a live record that many before it."""
        log = self._driver.log
        lsns = [lsn for lsn, _ in _latest_records(self._life) if lsn >= log.start_lsn]
        return int([log.end_lsn, *reversed(lsns)][back % (len(lsns) + 1)])

    def _recover(self, life: Life) -> None:
        self.reached["recoveries"] += 1
        self.reached["second crashes"] += life.earlier_crashes > 1
        del life.promises[: _latest_recovery(life)]
        image, attempted = life.mem.load(0, len(life.mem)), _latest_records(life)
        life.structure = reopen(self._kind, life.mem, self._policy, life.promised(), life.promise)
        end_lsn = life.structure.log.end_lsn
        if any(lsn == end_lsn for lsn, _ in attempted):
            self.reached["torn records"] += self._partly_landed(end_lsn, image)

    def _partly_landed(self, lsn: int, image: bytes) -> bool:
        """Whether any of the record that recovery dropped at `lsn` had reached the memory."""
        if lsn not in self._written:
            return False
        payloads, before = self._written[lsn]
        start, length = (lsn - self._ring_offset) % self._ring_bytes, footprint(payloads[0])
        old, new = (
            2 * memory[self._ring_offset :][: self._ring_bytes] for memory in (before, image)
        )
        return old[start : start + length] != new[start : start + length]


class WalMachine(LogMachine):
    """All that the real log can do, in both formats, on rings so small that they wrap often."""

    sizes = (FORMAT_SIZES[1], FORMAT_SIZES[2], 576, 1024, 2048, FORMAT_SIZES[2] + LINE_BYTES)

    def _in_policy(self) -> str:
        return f", {self._policy}"

    @rule(payloads=st.lists(_SHORT, min_size=2, max_size=3), commit=st.booleans())
    def append_batch(self, payloads: list[bytes], commit: bool) -> None:
        self._append(payloads, commit=commit)

    @rule(back=_CHOICE)
    def truncate(self, back: int) -> None:
        lsn = self._pick_lsn(back)
        self._tell(f"truncate before LSN {lsn}")
        self._driver.truncate(lsn)

    @precondition(lambda self: self._format == 2)
    @rule(payload=_ANY)
    def append_at_the_ring_end(self, payload: bytes) -> None:
        """Even the smallest ring of format 2 is too long for short records to go round it often."""
        while (left_bytes := self._bytes_before_wrap()) > 256:
            self._append([b"\x5a" * min(left_bytes - 128, 2000)], commit=True)
        self._life.end_step()
        self._append([payload], commit=True)

    def _bytes_before_wrap(self) -> int:
        return int((self._ring_offset - self._driver.log.end_lsn) % self._ring_bytes)

    @rule()
    def close_and_open(self) -> None:
        self._tell("close, and open again")
        life = self._life
        self._driver.close()
        life.structure = reopen(self._kind, life.mem, self._policy, life.promised(), life.promise)

    @rule(policy=_CHOICE)
    def change_policy(self, policy: int) -> None:
        if (chosen := self._policies[policy % len(self._policies)]) != self._policy:
            self._policy = chosen
            self._tell(f"from now on, open with {chosen}")

    def _make_room(self, payloads: list[bytes], *, padded: bool = False) -> bool:
        """Truncate as little as it takes, so that new records land right behind live ones."""
        needed_bytes = sum(map(footprint, payloads)) + (56 * len(payloads) if padded else 0)
        log = self._driver.log
        lowest_start = log.end_lsn + needed_bytes - self._ring_bytes
        if needed_bytes > self._ring_bytes or log.start_lsn >= lowest_start:
            return bool(needed_bytes <= self._ring_bytes)
        if not padded:
            try:
                log.append_batch(payloads)
            except LogFull:
                pass
            else:
                raise AssertionError(f"the log took {_sizes(payloads)} that it has no room for")
        later = (lsn for lsn, _ in _latest_records(self._life) if lsn >= lowest_start)
        lsn = next(later, log.end_lsn)
        self._tell(f"truncate before LSN {lsn}, to make room")
        self._driver.truncate(lsn)
        return True


def _latest_recovery(life: Life) -> int:
    """Its index among the promises. It replaces all those before it."""
    recoveries = (i for i, (_, event) in enumerate(life.promises) if event[0] == "recovered")
    return max(recoveries, default=0)


def _latest_records(life: Life) -> list[Record]:
    """What the latest recovery returned and all that was appended since, in order."""
    records: list[Record] = []
    for _, (kind, value) in life.promises[_latest_recovery(life) :]:
        if kind in ("appending", "recovered"):
            records += value
        elif kind == "placed":
            records.append(value)
    return sorted(records)


def _sizes(payloads: Sequence[bytes]) -> str:
    return f"{', '.join(str(len(payload)) for payload in payloads)} bytes"
