"""One round at a client: it takes the model, freezes an update, reports its scale and uploads."""

import json
import math
from collections import deque
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fedswitch._errors import FedswitchError, InputError, RoundError
from fedswitch._wire import control_pb2 as pb
from fedswitch._wire.check import CheckWords
from fedswitch._wire.packets import Driver, Kind, Packet, RoundId
from fedswitch.hosts._download import ModelReceiver
from fedswitch.hosts._edge.catch_up import start_fetch
from fedswitch.hosts._edge.transfers import Carrier
from fedswitch.hosts._machine import Address, Output
from fedswitch.hosts._modes import load_mode
from fedswitch.hosts._quantise import Layout, Quantiser, measure, pack_exponents, unpack_exponents
from fedswitch.hosts._round import Task, Update
from fedswitch.hosts._sender import Sender

# Datagrams can overtake the control message that explains them. This many are kept until then.
EARLY_PACKETS = 512


class ClientPart:
    """What a mode adds to the round at each client. The round's `now` is the time."""

    def __init__(self, current: "ClientRound") -> None:
        self.round = current

    def on_update(self, update: Update) -> None:
        """The update is checked and frozen."""

    def on_announce(self, quantiser: Quantiser, checks: CheckWords) -> None:
        pass

    def on_note(self, note: bytes) -> None:
        """From the mode at the server, over the control channel."""

    def on_datagram(self, datagram: bytes, source: Address) -> None:
        """One that the driver does not know."""

    def poll(self) -> float:
        """Send what is due, and return when more will be."""
        return math.inf


class ClientRound:
    def __init__(
        self,
        round_id: RoundId,
        begin: pb.Begin,
        server: Address,
        driver: Driver,
        output: Callable[[], Output[pb.ClientMessage]],
        now: float,
    ) -> None:
        self.id = round_id
        self.begin = begin
        self.server = server
        self.driver = driver
        self.now = now
        self.task: Task | None = None
        self.update: Update | None = None
        self._output = output
        self._receiver: ModelReceiver | None = None
        self._fetch: Carrier | None = None
        self._scale: pb.Scale | None = None
        self._collecting = False
        self._sender: Sender | None = None
        self._early: deque[Packet] = deque(maxlen=EARLY_PACKETS)
        self.part: ClientPart = getattr(load_mode(begin.mode), "Part", ClientPart)(self)
        if begin.pushes_model:
            self._receiver = ModelReceiver(begin.model_bytes, begin.model_sha256)
            self._take_model_if_whole(self._receiver)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.begin.tensor_sizes)

    def hand_out(self, model: bytes) -> None:
        """Give the worker its task."""
        settings = json.loads(self.begin.settings_json)
        self.task = Task(self.id.round, model, settings, self.id.incarnation)

    def submit(self, update: Update | Exception) -> None:
        if self.update or not self.begin.tensor_sizes:
            return
        if isinstance(update, Exception):
            self.fail(update)
            return
        # A copy, because one tag must name one payload however often it is sent.
        frozen = Update(np.array(update.values), float(update.weight))
        try:
            exponents = measure(frozen.values, frozen.weight, self.layout)
        except InputError as error:
            self.fail(error)
            return
        self.update = frozen
        self._scale = pb.Scale(exponents=pack_exponents(exponents), weight=frozen.weight)
        self._report_scale()
        self.part.on_update(frozen)

    def fail(self, error: Exception) -> None:
        """Leave this round, and tell the server why."""
        self.tell(pb.ClientMessage(failure=failure_of(error)))

    def tell(self, message: pb.ClientMessage) -> None:
        message.round = self.id.round
        self._output().messages.append(message)

    def send(self, address: Address, datagrams: list[bytes]) -> None:
        self._output().datagrams += [(address, datagram) for datagram in datagrams]

    def on_message(self, message: pb.ServerMessage) -> None:
        body = message.WhichOneof("body")
        if body == "what_is_missing" and self._receiver:
            self.tell(pb.ClientMessage(missing=pb.Missing(pieces=self._receiver.missing())))
        elif body == "fetch" and self._receiver:
            self._fetch = start_fetch(self, message.fetch, self._receiver)
        elif body == "collect" and not self._collecting:
            self._collecting = True
            self._report_scale()
        elif body == "announce":
            self._start_upload(message.announce)
        elif body == "note":
            self.part.on_note(message.note)

    def on_datagram(self, datagram: bytes, source: Address) -> None:
        if self._fetch and self._receiver:
            self._fetch.on_datagram(datagram, self.now)
            self._take_model_if_whole(self._receiver)
        self.part.on_datagram(datagram, source)

    def poll(self) -> float:
        return min(self.part.poll(), self._fetch.poll(self.now) if self._fetch else math.inf)

    def on_packet(self, packet: Packet) -> None:
        if not packet.clients >> self.begin.seat & 1:
            return
        if packet.kind == Kind.MODEL and self._receiver:
            self._receiver.receive(packet)
            self._take_model_if_whole(self._receiver)
        elif packet.kind == Kind.POLL:
            echo = Packet(Kind.ECHO, self.id, self.begin.seat, token=packet.token)
            self.send(self.server, [self.driver.encode(echo)])
        elif packet.kind in (Kind.GRANT, Kind.REPAIR):
            if self._sender:
                self.send(self.server, self._sender.answer(packet))
            else:
                self._early.append(packet)

    def _take_model_if_whole(self, receiver: ModelReceiver) -> None:
        if not receiver.whole:
            return
        self._receiver = self._fetch = None
        try:
            self.hand_out(receiver.take())
        except RoundError as error:
            self.fail(error)
            return
        if self.begin.model_bytes:
            self.tell(pb.ClientMessage(missing=pb.Missing()))

    def _report_scale(self) -> None:
        if self._collecting and self._scale:
            self.tell(pb.ClientMessage(scale=self._scale))

    def _start_upload(self, announce: pb.Announce) -> None:
        if not self.update or self._sender:
            return
        exponents = unpack_exponents(announce.exponents, self.layout)
        quantiser = Quantiser(self.layout, exponents, announce.client_count)
        checks = CheckWords(self.id, announce, self.layout.chunk_count)
        self._sender = Sender(self.begin.seat, self.update, quantiser, checks, self.driver)
        self.part.on_announce(quantiser, checks)
        while self._early:
            self.on_packet(self._early.popleft())


def failure_of(error: Exception) -> pb.Failure:
    cause = str(error) if isinstance(error, FedswitchError) else repr(error)
    return pb.Failure(message=cause, bad_input=isinstance(error, InputError))
