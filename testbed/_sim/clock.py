"""Virtual time."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        # Events of the same instant run in the order that they were set.
        self._order = itertools.count()

    def at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._events, (max(time, self.now), next(self._order), action, arguments))

    def run_until(self, condition: Callable[[], object]) -> None:
        """Every wait in the protocols has a deadline, so there is always a next event."""
        while not condition():
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)

    def run_for(self, seconds: float) -> None:
        over: list[None] = []
        self.at(self.now + seconds, over.append, None)
        self.run_until(lambda: over)
