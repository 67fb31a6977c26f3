"""What the pipeline needs from a recorded run, of a pool or of a folder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Generic, Protocol, TypeVar

from crashsim._programs.tree import Node

State = TypeVar("State")
Point = TypeVar("Point")

_LAPS = 16


@dataclass(frozen=True)
class Image(Generic[State]):
    """What one crash leaves."""

    #: When the crash strikes, on its source's clock.
    moment: int
    #: How much of the source's `output` came before it.
    acked_bytes: int
    #: Equal for images with equal contents.
    digest: bytes
    #: What the source needs to build it.
    state: State

    @property
    def key(self) -> tuple[bytes, int]:
        """All that a checker can see."""
        return self.digest, self.acked_bytes


@dataclass(frozen=True)
class Tier(Generic[State]):
    """A class of images, listed at every crash point. It may repeat an image."""

    #: What it covers, to follow "at every crash point,". None for an endless random sample.
    name: str | None
    images: Iterable[Image[State]]
    #: Whether its name also says all that the name of the tier before it does.
    restates: bool = False


class Crashes(Protocol[State]):
    """The crashes that a model allows in one run."""

    #: All that the program acknowledged.
    output: bytes
    crash_points: int

    def most_images(self, limit: int) -> int:
        """No fewer than the distinct images, or `limit` if that is less."""

    def final(self) -> Image[State]:
        """What the run leaves with no crash."""

    def tiers(self, limit: int, rng: Random) -> Iterator[Tier[State]]:
        """Likeliest faults first. They end with a sample, or else they hold every image.

        `limit` is how many images can be checked.
        """

    def tree(self, image: Image[State]) -> Node:
        """The pool or the folder."""

    def explain(
        self, image: Image[State], fails: Callable[[Image[State]], bool]
    ) -> tuple[Image[State], str]:
        """The smallest failure found from a bad image, with what it lost and what is missing."""


def spread(points: Sequence[Point], rng: Random) -> list[Point]:
    """The points in several laps, so that a tier that is cut short has seen all of the run."""
    if len(points) <= _LAPS:
        return list(points)
    return [point for lap in rng.sample(range(_LAPS), _LAPS) for point in points[lap::_LAPS]]
