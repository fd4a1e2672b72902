"""Workers on the simulated fabric."""

from collections import deque
from collections.abc import Sequence

from fedswitch.hosts._sgd.node import Node, Record, Team
from fedswitch.testbed._sgd.cluster import Member
from fedswitch.testbed._sgd.processor import Processor
from fedswitch.testbed._sim.agents import SimAgent
from fedswitch.testbed._sim.fabric import SimFabric


class _Agent(SimAgent[None]):
    def __init__(
        self, fabric: SimFabric, rank: int, team: Team, member: Member, records: deque[Record]
    ) -> None:
        clock, source = fabric.clock, member.source
        self._node = node = Node(rank, team, source.weight, clock.now)
        self._processor = Processor(clock, node.worker, source, member.compute_seconds, self.wake)
        self._records = records
        super().__init__(clock, fabric.live.interfaces[member.name], team.addresses[rank][1], node)

    def _step(self, due: float) -> None:
        super()._step(due)
        if self.alive:
            self._processor.follow()
            self._records += self._node.records
            self._node.records.clear()


class Running:
    def __init__(self, fabric: SimFabric, team: Team, members: Sequence[Member]) -> None:
        self._fabric = fabric
        self._start = fabric.clock.now
        self._records: deque[Record] = deque()
        for rank, member in enumerate(members):
            fabric.nodes[member.name] = _Agent(fabric, rank, team, member, self._records)

    def now(self) -> float:
        return self._fabric.clock.now - self._start

    def next_record(self, deadline: float) -> Record | None:
        # A living worker always has a next beat, so the clock cannot run dry.
        if self.living():
            self._fabric.clock.run_until(lambda: self._records or self.now() > deadline)
        if not self._records:
            return None
        record = self._records.popleft()
        return record._replace(time=record.time - self._start)

    def living(self) -> list[str]:
        return [name for name, agent in self._fabric.nodes.items() if agent.alive]
