"""One seed's rounds: who takes part, what goes wrong and when, and what must come of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, ClassVar

import numpy as np

from fedswitch._errors import RoundError
from fedswitch._wire.numpy_driver import NumpyDriver
from fedswitch._wire.packets import Kind
from fedswitch._wire.sizes import LANES, SLOTS_PER_JOB
from fedswitch.hosts._round import RoundRequest, RoundResult, Task, Update
from fedswitch.testbed._campaign.audit import Violation, check_packets, check_result
from fedswitch.testbed._campaign.world import World
from fedswitch.testbed._faults import Faults

ROUNDS = 20
_HANG_SECONDS = 3600.0

Event = Callable[[World], None]
# Under these a round must finish with every client. Each comes on top of the links' own faults.
HARMLESS: dict[str, list[Event]] = {
    "packet faults only": [],
    "held packets": [World.release_held] * 3,
    "stray packets": [World.send_strays] * 3,
    "rerouting": [World.reroute] * 3,
    "slots taken away": [World.move_slots] * 2,
}
HARMFUL: dict[str, list[Event]] = {
    "switch restart": [World.restart_switch, World.control],
    "link failure": [World.cut_link, World.control],
    "client death": [World.kill_client, World.restart_clients],
    "controller death": [World.kill_controller],
    "server death": [World.kill_server],
}
# Something must be mended after these, but they too may cost the round no client.
_SURVIVED = ("switch restart", "controller death")
SEVERAL = "several at once"


@dataclass(frozen=True)
class Outcome:
    kind: str
    ending: str
    """whole, partial or error."""
    story: str


class Episode:
    harmless: ClassVar[dict[str, list[Callable[[Any], None]]]] = HARMLESS
    harmful: ClassVar[dict[str, list[Callable[[Any], None]]]] = HARMFUL
    world_class: ClassVar[type[World]] = World

    def __init__(self, seed: int, pipeline: Path | None = None) -> None:
        self._rng = Random(seed)
        self._updates: dict[str, Update] = {}
        self._model = b""
        self._world = self.world_class(self._rng, lambda name: partial(self._work, name), pipeline)

    @classmethod
    def kinds(cls) -> list[str]:
        return [*cls.harmless, *cls.harmful, SEVERAL]

    def rounds(self) -> Iterator[Outcome]:
        """Raises Violation at the first broken promise."""
        for number in range(1, ROUNDS + 1):
            kind = self._rng.choice(self.kinds())
            request, faults = self._draw_request(), self._draw_faults()
            story = (
                f"round {number}, {kind}: {len(request.clients)} clients, "
                f"{sum(request.tensor_sizes):,} values, {faults}"
            )
            try:
                ending, words = self._run(kind, request, faults)
            except Violation as violation:
                raise Violation(f"{story}: {violation}") from None
            yield Outcome(kind, ending, f"{story}: {words}")

    def _work(self, name: str, task: Task) -> Update:
        # Any other model spoils the update, and the audit then sees it.
        update = self._updates[name]
        return update if task.model == self._model else Update(update.values + 1, update.weight)

    def _draw_request(self) -> RoundRequest:
        rng, everyone = self._rng, self._world.network.clients
        clients = rng.sample(everyone, rng.choice([len(everyone), rng.randint(1, len(everyone))]))
        sizes = [rng.randint(1, 2 * LANES) for _ in range(rng.choice([1, 1, 2, 3, 8]))]
        if rng.random() < 0.0003:
            # More chunks than slots.
            clients, sizes = clients[:2], [(SLOTS_PER_JOB + 50) * LANES]
        values = np.random.default_rng(rng.getrandbits(32))
        self._updates = {
            name: Update(
                values.standard_normal(sum(sizes), np.float32) * 10 ** rng.uniform(-3, 3),
                rng.choice([1, rng.uniform(0.01, 1000)]),
            )
            for name in clients
        }
        self._model = rng.randbytes(rng.choice([0, 0, 1, 3000]))
        return RoundRequest(clients, sizes, self._model, quorum=rng.randint(1, len(clients)))

    def _draw_faults(self) -> Faults:
        rng = self._rng
        chances = [0, 0, 0.01, 0.05]
        return Faults(
            # The heaviest loss takes many times the packets, so it is drawn less often.
            loss=rng.choices([*chances, 0.02, rng.uniform(0, 0.2), 0.2], [4] * 5 + [2, 1])[0],
            duplicate=rng.choice([*chances, 0.2]),
            reorder=rng.choice([*chances, 0.3]),
            corrupt=rng.choice([0, *chances]),
        )

    def _run(self, kind: str, request: RoundRequest, faults: Faults) -> tuple[str, str]:
        world, every = self._world, self.harmless | self.harmful
        must_finish = kind in self.harmless or kind in _SURVIVED
        kinds = self._rng.sample(sorted(every), 3) if kind == SEVERAL else [kind]
        world.set_faults(faults)
        world.at_server.clear()
        world.damaging = bool(faults.corrupt) or "stray packets" in kinds
        try:
            result = self._disturbed_round(
                request, [event for own in kinds for event in every[own]]
            )
        except RoundError as error:
            if must_finish:
                raise Violation(f"it failed: {error}") from None
            return "error", str(error)
        finally:
            world.set_faults(Faults())
            if kind not in self.harmless:
                world.recover()

        self._check_result(request, result)
        if not world.damaging:
            self._check_packets(request, result)
        whole = result.contributors == len(request.clients)
        if result.contributors < (request.quorum or 0) or (must_finish and not whole):
            raise Violation(f"it left out {result.left_out}")
        words = f"{result.contributors} contributors, {result.upload_seconds:.3f} s"
        return "whole" if whole else "partial", words

    def _disturbed_round(self, request: RoundRequest, events: list[Event]) -> RoundResult:
        world, rng = self._world, self._rng
        clock, server = world.clock, world.fabric.server
        self._round_id = server.machine.start_round(request)
        server.wake()
        hangs_at = clock.now + _HANG_SECONDS

        def ended() -> bool:
            if clock.now > hangs_at:
                raise Violation(f"it had not ended after {_HANG_SECONDS:g} s")
            return server.machine.outcome is not None or not server.alive

        if rng.random() < 0.7:
            clock.run_until(lambda: ended() or server.machine.is_uploading)
        for event in events:
            # From well within a round trip to many of them, but not past the round's end.
            due: list[None] = []
            clock.at(clock.now + 10 ** rng.uniform(-4, -1), due.append, None)
            clock.run_until(lambda: due or ended())  # noqa: B023
            event(world)
        clock.run_until(ended)
        return server.machine.take_result()

    def _check_result(self, request: RoundRequest, result: RoundResult) -> None:
        check_result(result, self._updates)

    def _check_packets(self, request: RoundRequest, result: RoundResult) -> None:
        decoded = (NumpyDriver().decode(frame[42:]) for frame in self._world.at_server)
        packets = (p for p in decoded if p and p.kind == Kind.DATA and p.round_id == self._round_id)
        check_packets(packets, result, self._updates, self._world.network.clients)


KINDS = Episode.kinds()
