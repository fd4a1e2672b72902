"""Workers on Mininet, each a process on its own host."""

import time
from collections.abc import Sequence
from multiprocessing.connection import wait

from fedswitch._errors import FedswitchError
from fedswitch.hosts._sgd.node import Record, Team
from fedswitch.testbed._mininet.fabric import MininetFabric
from fedswitch.testbed._sgd.cluster import Member
from fedswitch.testbed._sgd.process import work


class Running:
    def __init__(self, fabric: MininetFabric, team: Team, members: Sequence[Member]) -> None:
        for rank, (name, source, seconds) in enumerate(members):
            arguments = (rank, team, source, seconds)
            fabric.nodes[name] = fabric.start_on(name, f"worker {name}", work, *arguments)
        for child in fabric.nodes.values():
            child.receive()
        # All start together, or the first would give the last up for dead.
        self._start = time.monotonic()
        for child in fabric.nodes.values():
            child.pipe.send(None)
        self._pipes = {name: child.pipe for name, child in fabric.nodes.items()}

    def now(self) -> float:
        return time.monotonic() - self._start

    def next_record(self, deadline: float) -> Record | None:
        while self._pipes and self.now() < deadline:
            ready = wait(list(self._pipes.values()), deadline - self.now())
            for name in [name for name, pipe in self._pipes.items() if pipe in ready]:
                try:
                    answer: Record | FedswitchError = self._pipes[name].recv()
                except (EOFError, OSError):
                    del self._pipes[name]
                    continue
                if isinstance(answer, FedswitchError):
                    raise answer
                # Its turn comes last next time, so that a pivot on its own starves no other.
                self._pipes[name] = self._pipes.pop(name)
                return answer._replace(time=answer.time - self._start)
        return None

    def living(self) -> list[str]:
        return list(self._pipes)
