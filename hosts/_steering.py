"""Lets the controller say when a job's rounds happen, with whom, and how hard they train."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace

from fedswitch._errors import FabricError, RoundError
from fedswitch._wire import controller_pb2 as pb
from fedswitch._wire.controller_stub import ControllerStub
from fedswitch.hosts._round import RoundRequest, RoundResult, RunRound

log = logging.getLogger(__name__)


class Steering:
    """Once the controller has answered, rounds go on without it on its last word."""

    def __init__(
        self, stub: ControllerStub, job: int, names: Sequence[str], run_round: RunRound
    ) -> None:
        """`names` are the clients in the order of the controller's topology."""
        self._stub = stub
        self._job = job
        self._indices = {name: index for index, name in enumerate(names)}
        self._run_round = run_round
        self._last: pb.Assignment | None = None
        self._seats: dict[str, int] | None = None
        self._lost = False

    def next_round(self, clients: Sequence[str]) -> tuple[Sequence[str], float]:
        """Wait for a slot that ends in a round. Returns who has a route, and the local accuracy."""
        roster = pb.Roster(job=self._job, clients=[self._indices[name] for name in clients])
        roster.after_slot = self._last.slot if self._last else 0
        try:
            # This ends: the controller owes each horizon its rounds, and each call has a deadline.
            while not (answer := self._stub.next_round(roster, patient=not self._last)).run:
                if not answer.seats:
                    break
        except FabricError as error:
            if self._last is None:
                raise
            if not self._lost:
                log.warning("%s; rounds go on without it", error)
            self._lost, self._seats = True, None
            return clients, self._last.local_accuracy
        self._last, self._lost = answer, False
        indices = ((name, self._indices[name]) for name in clients)
        self._seats = {
            name: answer.seats[index] for name, index in indices if index in answer.seats
        }
        if not self._seats:
            raise RoundError(f"the controller has no route to any of {', '.join(clients[:8])}")
        if cut_off := [name for name in clients if name not in self._seats]:
            log.warning("The controller has no route to %s; the round goes on", ", ".join(cut_off))
        return list(self._seats), answer.local_accuracy

    def round(self, request: RoundRequest) -> RoundResult:
        return self._run_round(replace(request, seats=self._seats))

    def close(self) -> None:
        with contextlib.closing(self._stub), contextlib.suppress(FabricError):
            if self._last:
                self._stub.end_job(self._job)
