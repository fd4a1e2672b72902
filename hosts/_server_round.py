"""One round at the server: who is in it, and the means that every mode uses to run it."""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedswitch._errors import InputError, RoundError
from fedswitch._wire import control_pb2 as pb
from fedswitch._wire.packets import Packet, RoundId, seats_in, set_of
from fedswitch._wire.sizes import MAX_CLIENTS
from fedswitch.hosts._machine import Address
from fedswitch.hosts._modes import load_mode
from fedswitch.hosts._quantise import Layout
from fedswitch.hosts._round import RoundRequest, RoundResult
from fedswitch.hosts._window import Window

log = logging.getLogger(__name__)

# A phase yields the time at which it must run again, should no event come first.
Phase = Generator[float, None, None]
Serving = Generator[float, None, RoundResult]

# Once a quorum is through a step, the round waits this long for the rest. They can catch up.
_GRACE_SECONDS = 1.0


@dataclass(frozen=True)
class Session:
    stream: int
    index: int
    address: Address


@dataclass(frozen=True)
class ServerLinks:
    """What a round uses of the server that runs it."""

    sessions: Mapping[str, Session]
    lost: set[str]
    """Clients that an earlier round gave up on, and that have not joined again."""
    tell: Callable[[str, pb.ServerMessage], None]
    broadcast: Callable[[Packet], None]
    """To the clients in the packet's set."""
    send: Callable[[Address, bytes], None]
    link_bytes: Callable[[], int]
    upload_window: Window
    download_window: Window
    timeout_seconds: float


class Listener:
    """What a mode hears while it is in the round's `listeners`. The round's `now` is the time."""

    def on_packet(self, packet: Packet) -> None:
        """A packet of this round, of a kind that the driver knows."""

    def on_datagram(self, datagram: bytes, source: Address) -> None:
        """Any other datagram."""

    def on_message(self, name: str, message: pb.ClientMessage) -> None:
        pass

    def on_admitted(self, name: str) -> None:
        pass

    def on_dropped(self, names: Sequence[str]) -> None:
        pass


class ServerRound:
    """A mode is a generator that `poll` resumes, so each reads from top to bottom."""

    def __init__(self, round_id: RoundId, request: RoundRequest, links: ServerLinks) -> None:
        request.check()
        self.id = round_id
        self.request = request
        self.links = links
        self.quorum = request.quorum or len(request.clients)
        self.grace_seconds = min(_GRACE_SECONDS, (request.deadline_seconds or math.inf) / 4)
        self.listeners: list[Listener] = []
        # A dictionary as an ordered set, so that a run does not depend on how names hash.
        self.live = dict.fromkeys(request.clients)
        self.seats: dict[str, int] = {}
        """Of the clients that have been told of the round."""
        self.names: dict[int, str] = {}
        self.served: set[str] = set()
        """Clients that the round needs nothing more from, and that are free to leave."""
        self.response_seconds: dict[str, float] = {}
        self.now = self.progress_at = self.opened_at = 0.0
        self.is_uploading = False
        self.result: RoundResult | None = None
        self._left_out: dict[str, str] = {}
        self._begin: pb.Begin | None = None
        self._upload_started = (0.0, 0)
        self._mode = self._run(load_mode(request.mode).serve)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.request.tensor_sizes)

    def poll(self, now: float) -> float:
        """Advance as far as possible, and return the next deadline."""
        self.now = now
        return next(self._mode, math.inf)

    def on_joined(self, name: str) -> None:
        if name in self.live and name not in self.served:
            self.progress_at = self.now
            if self._begin:
                self._admit(name, self._begin)

    def on_left(self, name: str) -> None:
        # One tag names one payload, so a client that comes back waits for the next round.
        if name in self.seats:
            self.drop([name], "disconnected")

    def release(self, name: str) -> None:
        """The server has all that it wants of this client, which is free to go."""
        self.served.add(name)
        self.tell([name], pb.ServerMessage(end=pb.Failure()))

    def on_message(self, name: str, message: pb.ClientMessage) -> None:
        if name not in self.live or name not in self.seats:
            return
        if message.HasField("failure"):
            failure = message.failure
            self.drop([name], f"failed: {failure.message}", bad_input=failure.bad_input)
            return
        for listener in self.listeners:
            listener.on_message(name, message)

    def end(self, failure: str) -> None:
        seated = [name for name in self.live if name in self.seats and name not in self.served]
        self.tell(seated, pb.ServerMessage(end=pb.Failure(message=failure)))

    def open(
        self, mode_data: bytes = b"", *, pushes_model: bool = True, waits: bool = True
    ) -> Phase:
        """Wait for the clients to join, and tell them of the round. Later ones are told then."""
        request, self.progress_at, quorum_at = self.request, self.now, math.inf
        while absent := [name for name in self.live if name not in self.links.sessions]:
            if len(self.live) - len(absent) >= self.quorum:
                quorum_at = min(quorum_at, self.now)
                if not request.wait_for_lost and self.links.lost.issuperset(absent):
                    self.drop(absent, "did not come back", quietly=True)
                    break
            patience = max(self.links.timeout_seconds, request.deadline_seconds or 0)
            if not waits or self.now >= quorum_at + self.grace_seconds:
                break
            if self.now >= self.progress_at + patience:
                self.drop(absent, f"did not join within {patience:g} s")
            else:
                yield min(self.progress_at + patience, quorum_at + self.grace_seconds)
        self.opened_at = self.progress_at = self.now
        self._begin = pb.Begin(
            tensor_sizes=request.tensor_sizes,
            model_bytes=len(request.model),
            model_sha256=hashlib.sha256(request.model).digest(),
            settings_json=json.dumps(dict(request.settings)),
            mode=request.mode,
            mode_data=mode_data,
            pushes_model=pushes_model,
        )
        for name in [name for name in self.live if name in self.links.sessions]:
            self._admit(name, self._begin)

    def give_up_at(self) -> tuple[float, str]:
        """When to stop waiting for clients' updates, and words to say so."""
        if seconds := self.request.deadline_seconds:
            return self.opened_at + seconds, f"by the deadline of {seconds:g} s"
        seconds = self.links.timeout_seconds
        return self.progress_at + seconds, f"within {seconds:g} s"

    def start_upload_clock(self) -> None:
        self._upload_started = (self.now, self.links.link_bytes())

    def finish(
        self,
        mean: NDArray[np.float64],
        error_bound: float,
        sums: NDArray[np.uint32],
        chunk_contributors: Sequence[frozenset[str]],
        repairs: int,
        **details: Any,
    ) -> RoundResult:
        started_at, bytes_before = self._upload_started
        return RoundResult(
            mean=mean,
            error_bound=error_bound,
            sums=sums,
            chunk_contributors=chunk_contributors,
            download_seconds=started_at - self.opened_at,
            upload_seconds=self.now - started_at,
            server_link_bytes=self.links.link_bytes() - bytes_before,
            repairs=repairs,
            mode=self.request.mode,
            left_out=self._left_out,
            response_seconds=self.response_seconds,
            details=details,
        )

    def set_of(self, names: Iterable[str]) -> int:
        return set_of(self.seats[name] for name in names if name in self.seats)

    def names_in(self, clients: int) -> list[str]:
        return [self.names[seat] for seat in seats_in(clients)]

    def drop(
        self, names: Iterable[str], cause: str, *, bad_input: bool = False, quietly: bool = False
    ) -> None:
        """Go on without these clients, or raise if that leaves no quorum."""
        lost = [name for name in names if name in self.live and name not in self.served]
        if not lost:
            return
        self.links.lost.update(name for name in lost if name not in self.links.sessions)
        others = f" and {len(lost) - 8} more" if len(lost) > 8 else ""
        who = f"client{'s' * (len(lost) > 1)} {', '.join(lost[:8])}{others}"
        message = f"round {self.id.round}: {who} {cause}"
        if len(self.live) - len(lost) < self.quorum:
            raise InputError(message) if bad_input else RoundError(message)
        if not quietly:
            log.warning("%s; the round goes on", message)
        for name in lost:
            del self.live[name]
            self._left_out[name] = cause
            if name in self.seats:
                end = pb.Failure(message=f"round {self.id.round}: client {name} {cause}")
                self.tell([name], pb.ServerMessage(end=end))
        for listener in self.listeners:
            listener.on_dropped(lost)

    def tell(self, names: Iterable[str], message: pb.ServerMessage) -> None:
        message.round = self.id.round
        for name in names:
            self.links.tell(name, message)

    def _run(self, serve: Callable[["ServerRound"], Serving]) -> Phase:
        self.result = yield from serve(self)

    def _admit(self, name: str, begin: pb.Begin) -> None:
        given = self.request.seats
        seat = self.links.sessions[name].index if given is None else given.get(name, -1)
        if not 0 <= seat < MAX_CLIENTS or seat in self.names:
            self.drop([name], f"needs an index of its own below {MAX_CLIENTS:,}", bad_input=True)
            return
        self.seats[name], self.names[seat], begin.seat = seat, name, seat
        self.tell([name], pb.ServerMessage(begin=begin))
        for listener in self.listeners:
            listener.on_admitted(name)
