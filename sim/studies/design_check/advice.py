"""Says which line of a design lost the bytes of a broken promise, and what cures that."""

from typing import NamedTuple

from models.recording.events import Event
from sim.studies.design_check.cells import STORES, extent, is_copied, is_gone
from sim.studies.design_check.promise import Broken
from sim.studies.design_check.replay import BLANK, Put, Replay

_WAIT_FOR_INSERTS = (
    "Wait for earlier inserts first: `yield from log.wait_for_inserts(ctx, position)` waits for "
    "what each does between `begin_insert` and `end_insert`, and returns how far they are."
)


class Advice(NamedTuple):
    """The text, and the operations that it names."""

    text: str
    events: tuple[Event, ...] = ()


def advise(replay: Replay, broken: Broken) -> Advice:
    """The cure for this one state. There may be further faults behind it."""
    if broken.ack and broken.position not in broken.ack.own and broken.cell is not None:
        return Advice(
            f"missing wait for a dependency: {_the(broken.ack)} returned while a transaction whose "
            "rows it took over was not durable. Also wait until each position in `ctx.depends_on` "
            "is durable in its own log.",
            (broken.ack,),
        )
    if broken.cell is None:
        assert broken.ack
        return _stale_metadata(replay, broken, broken.ack)
    # Bytes must be durable before the commit returns, and before metadata that points past them.
    cell = replay.cells[broken.cell]
    stores = [store for store in broken.seen.values() if store]
    pointers = [store for store in stores if (store.value or 0) > cell.start] or stores
    deadline = broken.ack or max(pointers, key=lambda store: store.at, default=None)
    record = cell.record
    if deadline is None or record is None or record.reserved.order > deadline.at.order:
        return Advice(
            "wrong end: `recover` returns an end that no stored record reaches. Return a position "
            "that was stored after its records were durable, or one that `image.intact` confirms.",
            tuple(pointers),
        )
    return _Fate(replay, broken.cell, deadline).of_record()


def _stale_metadata(replay: Replay, broken: Broken, ack: Event) -> Advice:
    for cell, seen in broken.seen.items():
        fate = _Fate(replay, cell, ack)
        stores = [put.event for put in fate.puts if put.event.at < ack.at]
        missed = [store for store in stores if not seen or store.at > seen.at]
        if missed:
            enough = (store for store in missed if (store.value or 0) >= broken.position)
            return fate.of_store(next(enough, missed[-1]))
    for cell, seen in broken.seen.items():
        for store, _ in _Fate(replay, cell, ack).puts:
            if (
                seen
                and store.at < seen.at
                and (store.value or 0) >= broken.position > (seen.value or 0)
            ):
                return Advice(
                    f"overwritten: {_the(seen)} replaced the value {store.value} by the older "
                    f"{seen.value}. Choose the value and store it under one lock.",
                    (store, seen),
                )
    return Advice(
        f"early acknowledgement: {_the(ack)} returned before anything that `recover` reads showed "
        "its records. Store that metadata and make it durable first, or let `recover` go on with "
        "`image.intact_end`.",
        (ack,),
    )


def _the(event: Event) -> str:
    names = {"ack": "commit", "direct": "write", "synced": "sync", "zero": "zeroing"}
    return f"the {(names | {'fill': 'zeroing'}).get(event.kind, event.kind)} at {event.source}"


class _Fate:
    """What happened to one cell, which had to be durable before the `deadline` took effect."""

    def __init__(self, replay: Replay, index: int, deadline: Event) -> None:
        self._events, self._cell, self._deadline = (
            replay.recording.events,
            replay.cells[index],
            deadline,
        )
        devices = range(replay.recording.devices)
        self.puts: list[Put] = [put for n in devices for put in replay.puts.get((n, index), ())]
        self._before = f"before {_the(deadline)}{' returns' if deadline.kind == 'ack' else ''}"

    def of_record(self) -> Advice:
        """Why a record's bytes were not there."""
        deadline, cell = self._deadline, self._cell
        stores = [put.event for put in self.puts if put.content != BLANK]
        in_time = [store for store in stores if store.at < deadline.at]
        for store in in_time:
            secured = self._securing(store)
            wipes = (e for e, content in self.puts if content == BLANK and e.device == store.device)
            wipe = next((each for each in wipes if each.at > store.at), None)
            if wipe and ((secured and secured.at < deadline.at) or wipe.at < deadline.at):
                return self._overwritten(store, wipe)
        if in_time:
            return self.of_store([e for e in in_time if e.device == in_time[0].device][-1])
        for event in reversed(self._covering(*STORES, "flush")):
            if event.at < deadline.at and cell.reused and is_gone(cell, event):
                return self._overwritten(None, event)
            if event.at < deadline.at and self._missed_bytes(event):
                return self._too_early(event)
        if not stores:
            text = f"missing store: nothing stores or writes these bytes {self._before}."
            return Advice(f"{text} If another process does, wait for it.", (deadline,))
        if stores[0].process == deadline.process and deadline.kind != "ack":
            return Advice(
                f"wrong order: {_the(deadline)} comes before {_the(stores[0])}, whose record it "
                "points past. Store the record and make it durable first.",
                (deadline, stores[0]),
            )
        return self._missing_wait(self._securing(stores[0]) or stores[0])

    def of_store(self, store: Event) -> Advice:
        """Why a store that came in time was not durable in time."""
        deadline, secured = self._deadline, self._securing(store)
        if store.kind == "store":
            flushes = [e for e in self._covering("flush") if e.at < deadline.at]
            after = [flush for flush in flushes if flush.at > store.at]
            missed = [flush for flush in flushes if self._missed_bytes(flush)]
            if missed and not after:
                return self._too_early(missed[-1], store)
        else:
            after = [store]
        if secured and secured.process != deadline.process:
            # Another client's later commit covers these bytes only by chance.
            by_chance = secured.process.startswith("client ") and secured.issued > deadline.at
            if not by_chance or (after or [store])[-1].process != deadline.process:
                return self._missing_wait(secured)
        if store.kind == "write":
            if secured and secured.issued.order < deadline.at.order:
                return self._missing_wait(secured)
            text = f"missing sync: {_the(store)} needs `yield from ctx.sync()` after it"
        elif after:
            text = f"missing fence: {_the(after[-1])} needs `yield from ctx.fence()` in its process"
        else:
            text = f"missing flush: {_the(store)} needs `ctx.flush` of its range, then a fence"
        return Advice(f"{text}, {self._before}.", (store, *after[-1:], deadline))

    def _too_early(self, event: Event, store: Event | None = None) -> Advice:
        copy, record = self._cell.copy, self._cell.record
        if store and store.process == event.process:
            return Advice(
                f"wrong order: {_the(event)} comes before {_the(store)}, and so does nothing for "
                "it. Store first, then flush, then fence.",
                (event, store),
            )
        where = f" at {copy.source}" if copy else ""
        if record and record.process == event.process:
            text = (
                f"wrong order: {_the(event)} comes before the record is copied{where}. Copy first."
            )
        else:
            text = (
                f"missing wait: {_the(event)} ran before another process had copied its record"
                f"{where}, and so did nothing for it. {_WAIT_FOR_INSERTS}"
            )
        return Advice(text, (event, self._deadline))

    def _missing_wait(self, event: Event) -> Advice:
        deadline, record = self._deadline, self._cell.record
        what = "early acknowledgement" if deadline.kind == "ack" else "missing wait"
        text = f"{what}: {_the(event)}, by {event.process}, must complete {self._before}. "
        if record and record.process == event.process != deadline.process:
            text += _WAIT_FOR_INSERTS
        else:
            text += "Wait for it."
        if event.kind == "fence" and event.issued > deadline.at:
            text += " Or let that process fence sooner: no other's fence completes its flushes."
        if event.issued.order < deadline.at.order:
            text += " If an attribute tells others of it, set that only after `ctx.catch_up()`."
        return Advice(text, (event, deadline))

    def _overwritten(self, store: Event | None, event: Event) -> Advice:
        cell = self._cell
        if store is None or (cell.reused and is_gone(cell, event) and self._covers(event)):
            assert cell.reused
            text = (
                f"overwritten: {cell.reused[1]} reused the place of bytes that {_the(event)} had "
                "yet to read. Free a place only when its last write has completed."
            )
        elif not self._covers(event):
            text = (
                f"overwritten: {_the(event)} took the place in the ring of bytes that were durable "
                "nowhere else. Free a place only when the sync of its copy has returned."
            )
        elif event.kind in STORES:
            text = (
                f"overwritten: {_the(event)} began before a record in its range was copied, and "
                f"landed after {_the(store)}. Let one finish before the other starts."
            )
        else:
            text = f"overwritten: {_the(event)} wiped what {_the(store)} had stored. Zero first."
        return Advice(text, (event,) if store is None else (store, event))

    def _securing(self, store: Event) -> Event | None:
        """The operation whose completion first makes a store durable."""
        if store.kind == "direct":
            return store
        flushers = {store.process} if store.kind == "ntstore" else set()
        for event in self._events:
            if event.at <= store.at or event.device != store.device:
                continue
            if event.kind == "flush" and store.kind != "ntstore" and self._covers(event):
                flushers.add(event.process)
            if event.kind == "fence" and event.process in flushers:
                return event
            if event.kind == "synced" and store.kind == "write" and event.issued > store.at:
                return event
        return None

    def _covers(self, event: Event) -> bool:
        start, end = extent(event)
        return start <= self._cell.start < end

    def _covering(self, *kinds: str) -> list[Event]:
        return [event for event in self._events if event.kind in kinds and self._covers(event)]

    def _missed_bytes(self, event: Event) -> bool:
        """Whether an operation seems meant for these bytes, and came before them."""
        cell, deadline = self._cell, self._deadline
        if cell.record is None:
            # Every commit flushes the same metadata, so only the flushes of this one count.
            acks = (e for e in self._events if e.kind == "ack" and e.process == event.process)
            earlier = any(event.at < ack.at < deadline.at for ack in acks)
            return event.process == deadline.process and not earlier
        if event.issued.order < cell.record.reserved.order:
            return False
        if event.kind == "flush":
            return event.start <= cell.start < event.end
        return not is_copied(cell, event)
