"""A worker's computing, in virtual time."""

from collections.abc import Callable

from fedswitch._wire.sgd_messages import Point
from fedswitch.hosts._sgd.gradients import Source
from fedswitch.hosts._sgd.worker import Worker
from fedswitch.testbed._sim.clock import Clock


class Processor:
    """Call `follow` after each event. A new point interrupts the gradient in hand."""

    def __init__(
        self, clock: Clock, worker: Worker, source: Source, seconds: float, done: Callable[[], None]
    ) -> None:
        self._clock = clock
        self._worker = worker
        self._source = source
        self._seconds = seconds
        self._done = done
        self._point: Point | None = None

    def follow(self) -> None:
        if (task := self._worker.task) is not self._point:
            self._point = task
            if task:
                self._clock.at(self._clock.now + self._seconds, self._finish, task)

    def _finish(self, point: Point) -> None:
        if point is self._worker.task:
            self._point = None
            self._worker.on_gradient(self._source.gradient(point.parameters))
            self._done()
