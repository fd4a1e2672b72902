"""What a worker does under every method. It has no sockets, no clock and no thread.

Its driver runs the paper's three processes side by side. It computes a gradient at `task` for as
long as that stays the same, hands over each message that arrives, and asks for `next_message`
whenever the link to a neighbour is free. Workers go by their rank in the layout.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedswitch._wire.sgd_messages import Message, Point, Sum, Vector, Version


@dataclass(frozen=True, eq=False)
class Descent:
    """What all workers know from the start."""

    method: str
    gradients: int
    learning_rate: float
    initial: Vector
    parents: tuple[int | None, ...]


class Step(NamedTuple):
    parameters: Vector
    gradients: int
    contributors: int
    """A bit for each worker with a gradient in the step."""


class Worker(ABC):
    def __init__(self, rank: int, descent: Descent, weight: float) -> None:
        self.rank = rank
        self.parent: int | None = None
        self.steps: list[Step] = []
        """Those made as the pivot, for the driver to take."""
        self._descent = descent
        self._weight = weight
        self._point: Point | None = None
        self._serial = 0
        # For each child, how many of `_orders` it has been sent.
        self._told = {child: 0 for child, above in enumerate(descent.parents) if above == rank}
        self._orders: list[Message] = []
        self._reset()
        self.follow(descent.parents[rank])

    @property
    def task(self) -> Point | None:
        return self._point

    @property
    def children(self) -> Iterable[int]:
        return self._told.keys()

    @property
    def neighbours(self) -> list[int]:
        return [*self._told] if self.parent is None else [self.parent, *self._told]

    def follow(self, parent: int | None) -> None:
        """With None, act as the pivot from the last point heard."""
        self.parent = parent
        if parent is None and self._point is None:
            self._move_to(Point(Version(self.rank, 0), self._descent.initial))
        self._advance()

    def adopt(self, child: int) -> None:
        """A child that is adopted again starts afresh."""
        self._told[child] = 0

    def drop(self, child: int) -> None:
        del self._told[child]
        self._advance()

    # Divergence is reported from the pivot's steps, so overflow on the way needs no warning.
    @np.errstate(over="ignore", invalid="ignore")
    def on_gradient(self, gradient: Vector) -> None:
        """It must have been computed at the present `task`."""
        self._add(gradient)
        self._advance()

    @np.errstate(over="ignore", invalid="ignore")
    def on_message(self, peer: int, message: Message) -> None:
        if self._point and message.version == self._point.version:
            self._take(peer, message)
            self._advance()
        elif isinstance(message, Point):
            self._move_to(message)

    @np.errstate(over="ignore", invalid="ignore")
    def next_message(self, peer: int) -> Message | None:
        if peer == self.parent:
            return self._report() if self._point else None
        told = self._told[peer]
        if told == len(self._orders):
            return None
        self._told[peer] += 1
        return self._orders[told]

    @property
    def _version(self) -> Version:
        assert self._point
        return self._point.version

    def _move_to(self, point: Point) -> None:
        self._point = point
        self._orders = [point]
        self._told = dict.fromkeys(self._told, 0)
        self._reset()

    def _advance(self) -> None:
        if self.parent is None and self._point and (total := self._total()):
            change = self._descent.learning_rate / total.weight * total.values
            parameters = (self._point.parameters - change).astype(self._descent.initial.dtype)
            self.steps.append(Step(parameters, total.gradients, total.contributors))
            self._serial += 1
            self._move_to(Point(Version(self.rank, self._serial), parameters))

    @abstractmethod
    def _reset(self) -> None:
        """Forget what belongs to the last point."""

    @abstractmethod
    def _add(self, gradient: Vector) -> None: ...

    @abstractmethod
    def _take(self, peer: int, message: Message) -> None:
        """A message about the present point."""

    @abstractmethod
    def _report(self) -> Message | None:
        """What to send the parent now."""

    @abstractmethod
    def _total(self) -> Sum | None:
        """At the pivot, the sum to step by, once there is one."""


def added(total: Sum | None, part: Sum) -> Sum:
    """Sums are kept in float64."""
    if total is None:
        return part
    return Sum(
        total.version,
        total.contributors | part.contributors,
        total.gradients + part.gradients,
        total.weight + part.weight,
        np.add(total.values, part.values, dtype=np.float64),
    )
