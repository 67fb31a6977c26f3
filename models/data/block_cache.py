"""The blocks that a cache holds: the buffer pool, or the page cache."""

from collections import OrderedDict

from models.settings.config import PAGE_BYTES

#: What `add` returns when the victim is one of the blocks that a warm cache began with.
UNNAMED = -1
_WORD = (1 << 64) - 1


class Lru:
    """Blocks, each with the time from which its data is there. The least recently used goes first.

    A warm cache starts full of blocks drawn evenly from the data, which is where random access
    leaves it in the long run. They are not stored: a hash of a block says whether it is among
    them, and their share shrinks as blocks that were really used take their place.
    """

    def __init__(self, size_bytes: int, warm_from_blocks: int | None) -> None:
        self._capacity = size_bytes // PAGE_BYTES
        self._data_blocks = warm_from_blocks
        self._ready_ns: OrderedDict[int, int] = OrderedDict()

    def __contains__(self, block: int) -> bool:
        return block in self._ready_ns or (
            self._data_blocks is not None and self._began_with(block)
        )

    def use(self, block: int, new: int = False) -> int | None:
        """When the block's data is there, or `None` on a miss. No cache began with a `new` one."""
        ready_ns = self._ready_ns.get(block)
        if ready_ns is not None:
            self._ready_ns.move_to_end(block)
        elif self._data_blocks is not None and not new and self._began_with(block):
            self._ready_ns[block] = ready_ns = 0
        return ready_ns

    def add(self, block: int, ready_ns: int = 0) -> int | None:
        """Returns the block that had to go, if one did."""
        blocks = self._ready_ns
        blocks[block] = ready_ns
        blocks.move_to_end(block)
        if len(blocks) > self._capacity:
            return blocks.popitem(last=False)[0]
        return None if self._data_blocks is None else UNNAMED

    def _began_with(self, block: int) -> bool:
        assert self._data_blocks is not None
        used = len(self._ready_ns)
        mixed = (block + 1) * 0x9E3779B97F4A7C15 & _WORD
        rank = ((mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9 & _WORD) / (_WORD + 1)
        return rank * max(0, self._data_blocks - used) < self._capacity - used
