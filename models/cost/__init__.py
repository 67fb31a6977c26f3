"""The price of a program: its recorded operations, charged to a device model on one clock."""

from collections.abc import Iterable, Sequence

from models.cost.bill import COUNTS, Bill, Operation, Tally
from models.cost.files import FileCalls, MappedFile
from models.cost.memory import Memory
from models.devices import PmemProfile, Profile

__all__ = ["COUNTS", "Bill", "Operation", "Tally", "price"]

#: A loaded or stored line stays cached until it is evicted, or this much has come after it.
CACHE_BYTES = 32 << 20


def price(
    operations: Iterable[Operation],
    profile: Profile,
    *,
    file_bytes: Sequence[int] = (),
    cache_bytes: int = CACHE_BYTES,
) -> Bill:
    """Charge the operations in their order. The device starts idle, and the caches empty.

    `file_bytes` is the size of each file at the start, by its number.
    """
    bill = Bill()
    files = FileCalls(profile, bill, file_bytes)
    memory = (
        Memory(profile, bill, cache_bytes)
        if isinstance(profile, PmemProfile)
        else MappedFile(files, bill)
    )
    charges = {
        "store": memory.store,
        "ntstore": memory.ntstore,
        "flush": memory.flush,
        "clflushopt": memory.clflushopt,
        "clflush": memory.clflush,
        "sfence": memory.fence,
        "mfence": memory.fence,
        "cas": memory.locked,
        "load": memory.load,
        "compute": memory.compute,
        "write": files.write,
        "truncate": files.truncate,
        "fsync": files.sync,
        "ack": bill.acknowledge,
    }
    for operation in operations:
        if charge := charges.get(operation.kind):
            bill.source = operation.source
            charge(operation)
    memory.finish()
    return bill
