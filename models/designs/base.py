"""What every design provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.log import Log


class Design(ABC):
    """A way to log. One instance serves all the clients of a run."""

    #: Whether it maps the device, and so cannot run on a block device.
    needs_pmem: ClassVar[bool] = False
    #: Whether commits are durable. If so, the simulator checks that each one is.
    durable: bool = True
    #: Whether changes are logged, or only commit records.
    logs_changes: bool = True

    def __init__(self, log: Log) -> None:
        self.log = log

    @classmethod
    def summary(cls) -> str:
        """The first line of the class's docstring."""
        return (cls.__doc__ or cls.__name__).strip().partition("\n")[0]

    @abstractmethod
    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        """Put one record in the log, and return the position of its end."""

    @abstractmethod
    def commit(self, ctx: Context, position: int) -> Steps[None]:
        """Return once everything before the position is durable."""
