"""What every design provides."""

import inspect
from abc import ABC, abstractmethod
from typing import ClassVar

from models.designs.own_settings import Setting
from models.machine.context import Context
from models.machine.engine import Steps
from models.wal.log import Log


class Design(ABC):
    """A way to log. One instance serves all the clients of a run.

    It may define `recover(self, image)`, which returns the position at which the log ends after a
    crash, or one for each log. Without it, a log ends at its first record that is not intact.
    """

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

    @classmethod
    def own_settings(cls) -> dict[str, Setting]:
        """The class attributes that `setting` made, by their names, which end in their units."""
        return dict(inspect.getmembers(cls, lambda member: isinstance(member, Setting)))

    @abstractmethod
    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        """Put one record in the log, and return the position of its end."""

    @abstractmethod
    def commit(self, ctx: Context, position: int) -> Steps[None]:
        """Return once everything before the position is durable."""
