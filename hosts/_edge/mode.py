"""The edge mode's round at the server. Each device goes at its own pace, and then leaves."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from fedswitch._wire import control_pb2 as pb
from fedswitch._wire import edge
from fedswitch._wire.packets import seats_in
from fedswitch.hosts._edge import notes
from fedswitch.hosts._edge.collector import Collector
from fedswitch.hosts._edge.device import Device as Part
from fedswitch.hosts._edge.origin import Origin
from fedswitch.hosts._edge.routes import Routes
from fedswitch.hosts._machine import Address
from fedswitch.hosts._round import RoundResult
from fedswitch.hosts._server_round import Listener, ServerRound, Serving
from fedswitch.topologies._names import some_of

__all__ = ["Part", "serve"]

log = logging.getLogger(__name__)

# Once every device has handed its update over, the boxes get this long, and this many of the
# slowest device's round trips, to send something new. What they still hold then counts as lost.
_QUIET_SECONDS, _QUIET_TRIPS = 1.0, 4


class _Stage(IntEnum):
    ABSENT = 0
    DOWNLOADING = 1
    TRAINING = 2
    UPLOADING = 3
    HANDED_OVER = 4


_CAUSES = {
    _Stage.ABSENT: "did not join",
    _Stage.DOWNLOADING: "did not receive the model",
    _Stage.TRAINING: "sent no update",
    _Stage.UPLOADING: "did not finish its upload",
}


def serve(current: ServerRound) -> Serving:
    running = _EdgeRound(current)
    current.listeners.append(running)
    yield from current.open(pushes_model=False, waits=False)
    while (due_at := running.step()) is not None:
        yield due_at
    return running.result()


class _EdgeRound(Listener):
    """A seat here is a client's place in the request, which is known before the client joins."""

    def __init__(self, current: ServerRound) -> None:
        request = current.request
        self._round = current
        self._seats = {name: seat for seat, name in enumerate(request.clients)}
        self._routes: Routes = request.mode_options.get("routes", {})
        self._groups: dict[Address, int] = defaultdict(int)
        for name, seat in self._seats.items():
            for box in self._routes.get(name, ()):
                self._groups[box] |= 1 << seat
        self._wants_updates = bool(request.tensor_sizes and current.layout)
        self._collector = Collector(request.tensor_sizes, len(self._seats))
        self._origin = Origin(
            current.id,
            request.model,
            current.links.send,
            self._collector.chunk_count,
            len(self._seats),
        )
        self._live = self._origin.facts.awaited
        # The clients that the round still waits for, by how far they are.
        self._stages: list[dict[str, None]] = [{} for _ in _Stage]
        self._stages[_Stage.ABSENT].update(current.live)
        self._bypassed: dict[str, None] = {}
        self._repaired: set[str] = set()
        self._repairs = 0
        self._slowest_rtt = 0.0

    def step(self) -> float | None:
        """Returns when to run again, or None once every live client is in."""
        current, stages = self._round, self._stages
        while self._collector.completed:
            self._release(current.request.clients[self._collector.completed.pop()])
        while any(stages):
            due_at = min(self._await_updates(), self._await_uploads())
            if due_at > current.now and any(stages):
                return min(due_at, self._origin.gate.poll(current.now))
        self._origin.gate.flush()
        return None

    def result(self) -> RoundResult:
        current, held = self._round, self._collector.held
        names = current.request.clients
        if self._wants_updates:
            mean, error_bound = self._collector.result()
            sets = {own: frozenset(names[seat] for seat in seats_in(own)) for own in set(held)}
            contributors = [sets[own] for own in held]
        else:
            current.start_upload_clock()
            mean, error_bound, contributors = np.empty(0), 0.0, [frozenset(current.live)]
        went_direct = [name for name in names if name in self._bypassed]
        if went_direct:
            who = some_of(went_direct)
            log.warning("round %d: an edge box failed %s, who went direct", current.id.round, who)
        return current.finish(
            *(mean, error_bound, np.empty(0, np.uint32), contributors, self._repairs),
            edge_boxes=len(self._groups),
            went_direct=went_direct,
        )

    def on_admitted(self, name: str) -> None:
        self._advance(name, _Stage.ABSENT, _Stage.DOWNLOADING)
        route = self._routes.get(name, ())
        self._tell(
            name,
            notes.ASSIGN,
            ticket=self._origin.gate.ticket.hex(),
            seat=self._seats[name],
            box=route[0] if route else (),
            groups=[f"{self._groups[box]:x}" for box in route],
            report_seconds=self._round.links.timeout_seconds / 4,
        )

    def on_dropped(self, names: Sequence[str]) -> None:
        for name in names:
            for stage in self._stages:
                stage.pop(name, None)
            self._live &= ~(1 << self._seats[name])
            self._stop_awaiting(name)
        # The boxes were holding their sums back for these clients.
        self._round.progress_at = self._round.now

    def on_message(self, name: str, message: pb.ClientMessage) -> None:
        current, fields = self._round, notes.unpack(message.note)
        kind = fields.get("kind")
        if kind == notes.HAS_MODEL:
            self._advance(name, _Stage.DOWNLOADING, _Stage.TRAINING)
            if not self._wants_updates:
                self._release(name)
        elif kind == notes.READY:
            self._advance(name, _Stage.TRAINING, _Stage.UPLOADING)
            self._note_ready(name)
        elif kind == notes.HANDED_OVER:
            self._advance(name, _Stage.UPLOADING, _Stage.HANDED_OVER)
            if isinstance(rtt := fields.get("rtt"), float):
                self._slowest_rtt = max(self._slowest_rtt, rtt)
        elif kind == notes.PROGRESS:
            current.progress_at = current.now
        elif kind == notes.DIRECT and name not in self._bypassed:
            current.progress_at = current.now
            self._bypass(name)
            if name in self._stages[_Stage.UPLOADING]:
                self._repair(name)

    def on_datagram(self, datagram: bytes, source: Address) -> None:
        received = self._origin.receive(datagram, source)
        if not received or received[0].kind != edge.SUM:
            return
        (packet, peer), now = received, self._round.now
        share = edge.Share.unpack(packet.payload, len(self._seats))
        if not share or not self._collector.fits(packet.chunk, share):
            return
        self._start_upload()
        if share.clients & self._live and self._collector.add(packet.chunk, share):
            self._round.progress_at = now
        receipt = (packet.chunk, share.seat, packet.token)
        self._origin.gate.acknowledge(peer, receipt, now, at_once=bool(packet.flags))

    def _await_updates(self) -> float:
        current, request = self._round, self._round.request
        unready = self._stages[: _Stage.UPLOADING]
        if not any(unready):
            return math.inf
        due_at, by_when = current.give_up_at()
        if len(current.live) - sum(map(len, unready)) >= (request.enough or math.inf):
            patient_until = current.opened_at + request.patience_seconds
            if current.now < patient_until:
                return patient_until
            names = [name for stage in unready for name in stage]
            current.drop(names, "was not needed", quietly=True)
        elif current.now >= due_at:
            for stage in (_Stage.ABSENT, _Stage.DOWNLOADING, _Stage.TRAINING):
                current.drop(list(self._stages[stage]), f"{_CAUSES[stage]} {by_when}")
        else:
            return due_at
        return current.now

    def _await_uploads(self) -> float:
        current, seconds = self._round, self._round.links.timeout_seconds
        if uploading := self._stages[_Stage.UPLOADING]:
            if current.now < current.progress_at + seconds:
                return current.progress_at + seconds
            current.drop(list(uploading), f"{_CAUSES[_Stage.UPLOADING]} within {seconds:g} s")
            return current.now
        if any(self._stages[: _Stage.HANDED_OVER]):
            return math.inf
        quiet = min(_QUIET_SECONDS + _QUIET_TRIPS * self._slowest_rtt, seconds)
        if current.now < current.progress_at + quiet:
            return current.progress_at + quiet
        for name in list(self._stages[_Stage.HANDED_OVER]):
            if name in self._repaired:
                current.drop([name], "sent an upload that does not fit the round")
            else:
                self._advance(name, _Stage.HANDED_OVER, _Stage.UPLOADING)
                self._bypass(name)
                self._repair(name)
        return current.now

    def _repair(self, name: str) -> None:
        """A chunk of one client can overlap with nothing, so once is enough."""
        lacking = self._collector.lacking(self._seats[name])
        self._repaired.add(name)
        self._repairs += int(lacking.sum())
        self._tell(name, notes.REPAIR, chunks=np.packbits(lacking).tobytes().hex())

    def _bypass(self, name: str) -> None:
        self._bypassed[name] = None
        self._stop_awaiting(name)

    def _stop_awaiting(self, name: str) -> None:
        facts = self._origin.facts
        self._origin.facts = facts._replace(awaited=facts.awaited & ~(1 << self._seats[name]))

    def _advance(self, name: str, old: _Stage, new: _Stage) -> None:
        if name in self._stages[old]:
            del self._stages[old][name]
            self._stages[new][name] = None
            self._round.progress_at = self._round.now

    def _note_ready(self, name: str) -> None:
        current = self._round
        current.response_seconds.setdefault(name, current.now - current.opened_at)
        self._start_upload()

    def _start_upload(self) -> None:
        if not self._round.is_uploading:
            self._round.is_uploading = True
            self._round.start_upload_clock()

    def _release(self, name: str) -> None:
        for stage in self._stages:
            if name in stage:
                del stage[name]
                # A short update can overtake the note that announces it.
                if self._wants_updates:
                    self._note_ready(name)
                self._round.release(name)

    def _tell(self, name: str, kind: str, **fields: object) -> None:
        self._round.tell([name], pb.ServerMessage(note=notes.pack(kind, **fields)))
