"""One round at the server: download, scale exchange, upload, result."""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedswitch._errors import InputError, RoundError
from fedswitch._wire import control_pb2 as pb
from fedswitch._wire.check import CheckWords
from fedswitch._wire.packets import Kind, Packet, RoundId, seats_in, set_of
from fedswitch._wire.sizes import MAX_CLIENTS
from fedswitch.hosts._download import MAX_MODEL_BYTES, DownloadPass, all_missing
from fedswitch.hosts._quantise import (
    Layout,
    Quantiser,
    check_weight,
    pack_exponents,
    unpack_exponents,
)
from fedswitch.hosts._round import RoundRequest, RoundResult
from fedswitch.hosts._upload import Upload
from fedswitch.hosts._window import Window

log = logging.getLogger(__name__)

# A phase yields the time at which it must run again, should no event come first.
Phase = Generator[float, None, None]


@dataclass(frozen=True)
class ServerLinks:
    """What a round uses of the server that runs it."""

    joined: Mapping[str, int]
    """The index of each client that is connected now."""
    tell: Callable[[str, pb.ServerMessage], None]
    broadcast: Callable[[Packet], None]
    link_bytes: Callable[[], int]
    upload_window: Window
    download_window: Window
    timeout_seconds: float


def check_client_count(count: int) -> None:
    if not 0 < count <= MAX_CLIENTS:
        raise InputError(f"a round takes 1 to {MAX_CLIENTS:,} clients, not {count:,}")


class ServerRound:
    """The phases are generators that `poll` resumes, so each reads from top to bottom."""

    def __init__(self, round_id: RoundId, request: RoundRequest, links: ServerLinks) -> None:
        check_client_count(len(request.clients))
        if len(set(request.clients)) < len(request.clients):
            raise InputError("a round names the same client twice")
        if len(request.model) > MAX_MODEL_BYTES:
            raise InputError(f"a model may have at most {MAX_MODEL_BYTES:,} bytes")
        self._quorum = len(request.clients) if request.quorum is None else request.quorum
        if not 0 < self._quorum <= len(request.clients):
            raise InputError(f"the quorum must be from 1 to {len(request.clients)}")
        self.id = round_id
        self.result: RoundResult | None = None
        self.names: dict[int, str] = {}
        """The client in each seat."""
        self._request = request
        self._links = links
        self._layout = Layout(request.tensor_sizes)
        self._seats: dict[str, int] = {}
        # Dictionaries as ordered sets, so that a run does not depend on how names hash.
        self._live = dict.fromkeys(request.clients)
        self._awaited: dict[str, None] = {}
        self._now = self._progress_at = 0.0
        self._missing: dict[str, bytes] = {}
        self._weights: dict[str, float] = {}
        self._exponents: NDArray[np.int32] | None = None
        self._collecting = False
        self._pass: DownloadPass | None = None
        self._upload: Upload | None = None
        self._phases = self._run()

    @property
    def is_uploading(self) -> bool:
        return self._upload is not None

    def poll(self, now: float) -> float:
        """Advance as far as possible, and return the next deadline."""
        self._now = now
        return next(self._phases, math.inf)

    def on_packet(self, packet: Packet, now: float) -> None:
        if packet.kind == Kind.DATA and self._upload:
            self._upload.receive(packet, now)
        elif packet.kind == Kind.ECHO and self._pass:
            self._pass.receive(packet, now)

    def on_joined(self, name: str, now: float) -> None:
        if not self._seats:
            self._answered(name, now)

    def on_left(self, name: str, now: float) -> None:
        if self._seats:
            self._drop([name], "disconnected", now)
        elif name in self._live:
            self._awaited[name] = None

    def on_message(self, name: str, message: pb.ClientMessage, now: float) -> None:
        if name not in self._live or name not in self._seats:
            return
        body = message.WhichOneof("body")
        if body == "failure":
            failure = message.failure
            self._drop([name], f"failed: {failure.message}", now, bad_input=failure.bad_input)
        elif body == "missing" and name in self._missing:
            self._on_missing(name, message.missing.pieces, now)
        elif body == "scale" and self._collecting and name in self._awaited:
            self._on_scale(name, message.scale, now)

    def end(self) -> None:
        self._tell(self._seats, pb.ServerMessage(end=pb.Empty()))

    def _run(self) -> Phase:
        absent = [name for name in self._live if name not in self._links.joined]
        yield from self._wait_for(absent, "did not join")
        download_started_at = self._now
        self._begin()
        yield from self._download()

        started_at, bytes_before = self._now, self._links.link_bytes()
        self._collecting = True
        self._tell(self._live, pb.ServerMessage(collect=pb.Empty()))
        yield from self._wait_for(self._live, "sent no update")
        quantiser, upload = self._announce()
        while not upload.finished:
            yield from self._transfer(upload)
        link_bytes = self._links.link_bytes() - bytes_before

        contributors = {
            held: frozenset(self.names[seat] for seat in seats_in(held))
            for held in set(upload.held)
        }
        weights = {
            held: math.fsum(self._weights[name] for name in names)
            for held, names in contributors.items()
        }
        mean, error_bound = quantiser.decode(
            upload.sums,
            np.array([held.bit_count() for held in upload.held]),
            np.array([weights[held] for held in upload.held]),
        )
        self.result = RoundResult(
            mean=mean,
            error_bound=error_bound,
            sums=upload.sums,
            chunk_contributors=[contributors[held] for held in upload.held],
            download_seconds=started_at - download_started_at,
            upload_seconds=self._now - started_at,
            server_link_bytes=link_bytes,
            repairs=upload.repairs,
        )

    def _begin(self) -> None:
        request = self._request
        seats = self._links.joined if request.seats is None else request.seats
        for name in self._live:
            seat = seats.get(name, -1)
            if not 0 <= seat < MAX_CLIENTS or seat in self.names:
                raise InputError(f"client {name} needs an index of its own below {MAX_CLIENTS:,}")
            self._seats[name], self.names[seat] = seat, name
        begin = pb.Begin(
            tensor_sizes=request.tensor_sizes,
            model_bytes=len(request.model),
            model_sha256=hashlib.sha256(request.model).digest(),
            settings_json=json.dumps(dict(request.settings)),
        )
        for name, seat in self._seats.items():
            begin.seat = seat
            self._tell([name], pb.ServerMessage(begin=begin))

    def _download(self) -> Phase:
        model = self._request.model
        self._missing = dict.fromkeys(self._live if model else (), all_missing(len(model)))
        useful_at = self._now
        while self._missing:
            before = dict(self._missing)
            by_seat = {self._seats[name]: pieces for name, pieces in before.items()}
            self._pass = DownloadPass(
                self.id, model, by_seat, self._links.download_window, self._now
            )
            while not self._pass.finished:
                yield from self._transfer(self._pass)
            self._pass = None
            self._tell(self._missing, pb.ServerMessage(what_is_missing=pb.Empty()))
            yield from self._wait_for(self._missing, "did not confirm the model")
            if self._missing != before:
                useful_at = self._now
            elif self._now >= useful_at + self._links.timeout_seconds:
                self._time_out(self._missing, "received none of the model's missing pieces")

    def _on_missing(self, name: str, pieces: bytes, now: float) -> None:
        if not pieces:
            del self._missing[name]
            if self._pass:
                self._pass.release(self._seats[name], now)
        elif len(pieces) == len(self._missing[name]) and any(pieces):
            self._missing[name] = pieces
        else:
            return
        self._answered(name, now)

    def _on_scale(self, name: str, scale: pb.Scale, now: float) -> None:
        try:
            check_weight(scale.weight)
            exponents = unpack_exponents(scale.exponents, self._layout)
        except InputError as error:
            self._drop([name], f"failed: {error}", now, bad_input=True)
            return
        self._weights[name] = scale.weight
        known = self._exponents
        self._exponents = exponents if known is None else np.maximum(known, exponents)
        self._answered(name, now)

    def _announce(self) -> tuple[Quantiser, Upload]:
        assert self._exponents is not None, "a quorum of clients has reported"
        packed = pack_exponents(self._exponents)
        announce = pb.Announce(exponents=packed, client_count=len(self._live))
        self._tell(self._live, pb.ServerMessage(announce=announce))
        chunks = self._layout.chunk_count
        self._upload = Upload(
            self.id,
            chunks,
            set_of(self._seats[name] for name in self._live),
            CheckWords(self.id, announce, chunks),
            self._links.upload_window,
            self._links.timeout_seconds,
            self._now,
        )
        exponents = unpack_exponents(packed, self._layout)
        return Quantiser(self._layout, exponents, len(self._live)), self._upload

    def _transfer(self, transfer: Upload | DownloadPass) -> Phase:
        """One step: send what is due, or give up on the clients that hold it back."""
        give_up_at = transfer.progress_at + self._links.timeout_seconds
        if self._now >= give_up_at:
            clients, cause = transfer.awaited()
            self._time_out([self.names[seat] for seat in seats_in(clients)], cause)
            return
        for packet in transfer.poll(self._now):
            self._links.broadcast(packet)
        yield min(transfer.deadline, give_up_at)

    def _wait_for(self, names: Iterable[str], cause: str) -> Phase:
        self._awaited = dict.fromkeys(names)
        self._progress_at = self._now
        while self._awaited:
            give_up_at = self._progress_at + self._links.timeout_seconds
            if self._now >= give_up_at:
                self._time_out(self._awaited, cause)
            else:
                yield give_up_at

    def _answered(self, name: str, now: float) -> None:
        if name in self._awaited:
            del self._awaited[name]
            self._progress_at = now

    def _time_out(self, names: Iterable[str], cause: str) -> None:
        self._drop(names, f"{cause} within {self._links.timeout_seconds:g} s", self._now)

    def _drop(
        self, names: Iterable[str], cause: str, now: float, *, bad_input: bool = False
    ) -> None:
        lost = [name for name in names if name in self._live]
        if not lost:
            return
        others = f" and {len(lost) - 8} more" if len(lost) > 8 else ""
        who = f"client{'s' * (len(lost) > 1)} {', '.join(lost[:8])}{others}"
        message = f"round {self.id.round}: {who} {cause}"
        if len(self._live) - len(lost) < self._quorum:
            raise InputError(message) if bad_input else RoundError(message)
        log.warning("%s; the round goes on", message)
        for name in lost:
            del self._live[name]
            self._awaited.pop(name, None)
            self._missing.pop(name, None)
            if self._pass:
                self._pass.release(self._seats[name], now)
        if self._upload:
            self._upload.drop(set_of(self._seats[name] for name in lost), now)

    def _tell(self, names: Iterable[str], message: pb.ServerMessage) -> None:
        message.round = self.id.round
        for name in names:
            self._links.tell(name, message)
