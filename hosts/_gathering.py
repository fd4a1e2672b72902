"""A round up to its upload: the model goes down, clients train, and their scales come back.

Each client moves at its own pace, so one that is late or slow holds back nobody else's training.
"""

import math
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedswitch._errors import InputError
from fedswitch._wire import control_pb2 as pb
from fedswitch._wire.check import CheckWords
from fedswitch._wire.packets import Kind, Packet
from fedswitch.hosts._download import DownloadPass, all_missing
from fedswitch.hosts._edge.catch_up import CatchUp
from fedswitch.hosts._machine import Address
from fedswitch.hosts._quantise import Quantiser, check_weight, pack_exponents, unpack_exponents
from fedswitch.hosts._server_round import Listener, Phase, ServerRound

_FETCH_GRACES = 4


@dataclass(frozen=True)
class Scales:
    """What the server has announced. Every live client now holds a frozen update."""

    quantiser: Quantiser
    checks: CheckWords
    weights: Mapping[str, float]


def gather(current: ServerRound, mode_data: bytes = b"") -> Generator[float, None, Scales]:
    layout = current.layout
    gathering = Gathering(current, wants_updates=True)
    yield from gathering.run(mode_data)
    assert gathering.exponents is not None, "a quorum of clients has reported"
    packed = pack_exponents(gathering.exponents)
    announce = pb.Announce(exponents=packed, client_count=len(current.live))
    current.tell(current.live, pb.ServerMessage(announce=announce))
    current.is_uploading = True
    return Scales(
        Quantiser(layout, unpack_exponents(packed, layout), len(current.live)),
        CheckWords(current.id, announce, layout.chunk_count),
        gathering.weights,
    )


class Gathering(Listener):
    def __init__(self, current: ServerRound, *, wants_updates: bool) -> None:
        self.weights: dict[str, float] = {}
        self.exponents: NDArray[np.int32] | None = None
        self._round = current
        self._wants_updates = wants_updates
        self._pending = dict(current.live)
        self._missing: dict[str, bytes] = {}
        self._pass: DownloadPass | None = None
        # Clients of the latest pass, until they have said what they still lack.
        self._unconfirmed: set[str] = set()
        # Clients that ask for the model by MDP. The passes leave them out while that gets on:
        # it needs round trips, so under heavy loss a pass does better.
        self._fetching: set[str] = set()
        self._fetched_at = -math.inf
        self._catch_up: CatchUp | None = None
        self._fruitless_passes: Counter[str] = Counter()
        self._asked_at = -math.inf
        self._gained = self._pass_may_gain = False
        self._collect_at = math.inf
        self._collecting = False

    def run(self, mode_data: bytes = b"") -> Phase:
        current = self._round
        current.listeners.append(self)
        yield from current.open(mode_data)
        while self._pending:
            due_at = min(self._download(), self._collect())
            give_up_at, by_when = current.give_up_at()
            if len(current.live) - len(self._pending) >= (current.request.enough or math.inf):
                patient_until = current.opened_at + current.request.patience_seconds
                if current.now >= patient_until:
                    current.drop(self._pending, "was not needed", quietly=True)
                else:
                    yield min(due_at, patient_until)
            elif current.now >= give_up_at:
                self._give_up(by_when)
            else:
                yield min(due_at, give_up_at)
        current.listeners.remove(self)

    def on_admitted(self, name: str) -> None:
        if model := self._round.request.model:
            self._missing[name] = all_missing(len(model))
            self._gained = True
            if self._pass or self._asked_at > -math.inf:
                self._let_fetch(name)
        else:
            self._has_model(name)

    def on_dropped(self, names: Sequence[str]) -> None:
        for name in names:
            self._pending.pop(name, None)
            self._needs_no_model(name)

    def on_packet(self, packet: Packet) -> None:
        if packet.kind == Kind.ECHO and self._pass:
            self._pass.receive(packet, self._round.now)

    def on_datagram(self, datagram: bytes, source: Address) -> None:
        if self._catch_up and self._catch_up.serve(datagram, source):
            self._round.progress_at = self._fetched_at = self._round.now

    def on_message(self, name: str, message: pb.ClientMessage) -> None:
        if message.HasField("missing") and name in self._missing:
            self._on_missing(name, message.missing.pieces)
        elif message.HasField("scale") and self._collecting and name in self._pending:
            self._on_scale(name, message.scale)

    def _download(self) -> float:
        current = self._round
        if not self._pass:
            fetching_until = self._fetched_at + _FETCH_GRACES * current.grace_seconds
            fetching = self._fetching if current.now < fetching_until else ()
            waiting = {
                current.seats[name]: pieces
                for name, pieces in self._missing.items()
                if name not in self._unconfirmed and name not in fetching
            }
            if not waiting:
                return fetching_until if fetching else math.inf
            if self._unconfirmed and current.now < self._asked_at + current.grace_seconds:
                return self._asked_at + current.grace_seconds
            window = current.links.download_window
            self._pass = DownloadPass(
                current.id,
                current.request.model,
                waiting,
                window,
                current.grace_seconds,
                not self._gained,
            )
            self._pass_may_gain, self._gained = self._gained, False
        # A pass ends by itself. One that only repeats a fruitless one is no progress.
        if self._pass_may_gain:
            current.progress_at = current.now
        for packet in self._pass.poll(current.now):
            current.links.broadcast(packet)
        if not self._pass.finished:
            return self._pass.deadline
        asked = current.names_in(self._pass.clients)
        current.tell(asked, pb.ServerMessage(what_is_missing=pb.Empty()))
        self._unconfirmed.update(asked)
        self._pass, self._asked_at = None, current.now
        return self._download()

    def _collect(self) -> float:
        current = self._round
        if self._collecting or not self._wants_updates:
            return math.inf
        served = sum(name in current.seats for name in current.live) - len(self._missing)
        if served >= current.quorum:
            self._collect_at = min(self._collect_at, current.now + current.grace_seconds)
        wanted = min(len(current.live), current.request.enough or math.inf)
        if served < wanted and current.now < self._collect_at:
            return self._collect_at
        self._collecting = True
        current.start_upload_clock()
        ready = [name for name in current.live if name in current.seats]
        current.tell(ready, pb.ServerMessage(collect=pb.Empty()))
        return math.inf

    def _give_up(self, by_when: str) -> None:
        """On the clients that are least far along. They may be what the others wait for."""
        current, pending = self._round, self._pending
        stages = {
            "did not join": [name for name in pending if name not in current.seats],
            "did not confirm the model": [name for name in pending if name in self._unconfirmed],
            "did not receive the model": [name for name in pending if name in self._missing],
            "sent no update": list(pending),
        }
        cause = next(cause for cause, names in stages.items() if names)
        current.drop(stages[cause], f"{cause} {by_when}")

    def _on_missing(self, name: str, pieces: bytes) -> None:
        before = self._missing[name]
        if not pieces:
            self._needs_no_model(name)
            self._has_model(name)
        elif len(pieces) == len(before) and any(pieces):
            self._missing[name] = pieces
            self._unconfirmed.discard(name)
            self._fruitless_passes[name] += pieces == before
            heard_nothing = pieces == all_missing(len(self._round.request.model))
            if heard_nothing or self._fruitless_passes[name] > 1:
                self._let_fetch(name)
        if self._missing.get(name) != before:
            self._gained = True
            self._round.progress_at = self._round.now

    def _let_fetch(self, name: str) -> None:
        current = self._round
        if name in self._fetching:
            return
        if not self._catch_up:
            self._catch_up = CatchUp(current.id, current.request.model, current.links.send)
        self._fetching.add(name)
        self._fetched_at = current.now
        current.tell([name], pb.ServerMessage(fetch=self._catch_up.gate.ticket))

    def _needs_no_model(self, name: str) -> None:
        self._unconfirmed.discard(name)
        if self._missing.pop(name, None) and self._pass:
            self._pass.release(self._round.seats[name], self._round.now)

    def _has_model(self, name: str) -> None:
        if not self._wants_updates:
            del self._pending[name]
            self._round.release(name)
        elif self._collecting:
            self._round.tell([name], pb.ServerMessage(collect=pb.Empty()))

    def _on_scale(self, name: str, scale: pb.Scale) -> None:
        current = self._round
        try:
            check_weight(scale.weight)
            exponents = unpack_exponents(scale.exponents, current.layout)
        except InputError as error:
            current.drop([name], f"failed: {error}", bad_input=True)
            return
        self.weights[name] = scale.weight
        known = self.exponents
        self.exponents = exponents if known is None else np.maximum(known, exponents)
        del self._pending[name]
        current.progress_at = current.now
        current.response_seconds[name] = current.now - current.opened_at
