"""The client as a state machine: it downloads the model, hands out a task and uploads."""

import json
from collections import deque
from dataclasses import dataclass

import numpy as np

from fedswitch._errors import FedswitchError, InputError, RoundError
from fedswitch._wire import control_pb2 as pb
from fedswitch._wire.check import CheckWords
from fedswitch._wire.packets import Driver, Kind, Packet, RoundId, group_address
from fedswitch._wire.sizes import FORMAT_VERSION
from fedswitch.hosts._download import ModelReceiver
from fedswitch.hosts._machine import Address, Output
from fedswitch.hosts._quantise import Layout, Quantiser, measure, pack_exponents, unpack_exponents
from fedswitch.hosts._round import Task, Update
from fedswitch.hosts._sender import Sender
from fedswitch.hosts._timeout import DEFAULT_TIMEOUT_SECONDS

# Datagrams can overtake the control message that explains them. This many are kept until then.
_EARLY_PACKETS = 512


@dataclass(frozen=True)
class ClientOptions:
    name: str
    index: int
    server: Address
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    """The longest wait for the server's welcome."""


@dataclass
class _ClientRound:
    id: RoundId
    begin: pb.Begin
    layout: Layout
    receiver: ModelReceiver | None
    collecting: bool = False
    update: Update | None = None
    scale: pb.Scale | None = None
    sender: Sender | None = None


class Client:
    def __init__(self, options: ClientOptions, udp_port: int, driver: Driver, now: float) -> None:
        self.group: str | None = None
        """The multicast group that the fabric must listen to, once the server has named it."""
        self.done = False
        self.error: FedswitchError | None = None
        self._options = options
        self._driver = driver
        self._welcome: pb.Welcome | None = None
        self._round: _ClientRound | None = None
        self._task: Task | None = None
        self._early: deque[Packet] = deque(maxlen=_EARLY_PACKETS)
        self._heard_at = now
        join = pb.Join(
            format_version=FORMAT_VERSION, name=options.name, index=options.index, udp_port=udp_port
        )
        self._output = Output(messages=[pb.ClientMessage(join=join)])

    def take_task(self) -> Task | None:
        """The task, once, when the model is whole. Answer it with `submit`."""
        task, self._task = self._task, None
        return task

    def submit(self, task: Task, update: Update | Exception) -> None:
        current = self._round
        if not current or current.id.round != task.round or current.update:
            return
        if isinstance(update, Exception):
            self._fail(task.round, update)
            return
        # A copy, because one tag must name one payload however often it is sent.
        frozen = Update(np.array(update.values), float(update.weight))
        try:
            exponents = measure(frozen.values, frozen.weight, current.layout)
        except InputError as error:
            self._fail(task.round, error)
            return
        current.update = frozen
        current.scale = pb.Scale(exponents=pack_exponents(exponents), weight=frozen.weight)
        self._report_scale(current)

    def _fail(self, round_number: int, error: Exception) -> None:
        """Leave this round, and tell the server why."""
        cause = str(error) if isinstance(error, FedswitchError) else repr(error)
        failure = pb.Failure(message=cause, bad_input=isinstance(error, InputError))
        self._output.messages.append(pb.ClientMessage(round=round_number, failure=failure))

    def on_datagram(self, datagram: bytes, now: float) -> None:
        if packet := self._driver.decode(datagram):
            self._on_packet(packet)

    def on_message(self, message: pb.ServerMessage, now: float) -> None:
        self._heard_at = now
        body, current = message.WhichOneof("body"), self._round
        if body == "welcome":
            self._welcome = message.welcome
            self.group = group_address(message.welcome.job) if message.welcome.multicast else None
        elif body == "goodbye":
            cause = message.goodbye.message
            kind = InputError if message.goodbye.bad_input else RoundError
            self._stop(kind(f"the server ended the session: {cause}") if cause else None)
        elif body == "begin" and self._welcome:
            self._begin(
                RoundId(self._welcome.job, self._welcome.incarnation, message.round), message
            )
        elif not current or current.id.round != message.round:
            return
        elif body == "what_is_missing" and current.receiver:
            self._report_missing(current, current.receiver.missing())
        elif body == "collect":
            current.collecting = True
            self._report_scale(current)
        elif body == "announce":
            self._start_upload(current, message.announce)
        elif body == "end":
            self._round = self._task = None

    def on_closed(self, now: float) -> None:
        self._stop(RoundError(f"{self._who_and_where()} was lost"))

    def poll(self, now: float) -> Output[pb.ClientMessage]:
        # The server speaks twice in each of its timeouts, even between rounds.
        patience = (
            2 * self._welcome.timeout_seconds if self._welcome else self._options.timeout_seconds
        )
        if now >= self._heard_at + patience:
            self._stop(RoundError(f"{self._who_and_where()} got no answer within {patience:g} s"))
        output, self._output = self._output, Output()
        if not self.done:
            output.deadline = self._heard_at + patience
        return output

    def _who_and_where(self) -> str:
        host, port = self._options.server
        return f"client {self._options.name}: the connection to the server at {host}:{port}"

    def _stop(self, error: FedswitchError | None) -> None:
        if not self.done:
            self.done, self.error = True, error
            self._round = self._task = None

    def _begin(self, round_id: RoundId, message: pb.ServerMessage) -> None:
        begin = message.begin
        receiver = ModelReceiver(begin.model_bytes, begin.model_sha256)
        self._round = _ClientRound(round_id, begin, Layout(begin.tensor_sizes), receiver)
        self._take_model_if_whole(self._round)
        self._replay_early()

    def _on_packet(self, packet: Packet) -> None:
        current = self._round
        if not current or packet.round_id != current.id:
            self._early.append(packet)
        elif not packet.clients >> current.begin.seat & 1:
            return
        elif packet.kind == Kind.MODEL and current.receiver:
            current.receiver.receive(packet)
            self._take_model_if_whole(current)
        elif packet.kind == Kind.POLL:
            echo = Packet(Kind.ECHO, current.id, current.begin.seat, token=packet.token)
            self._send([self._driver.encode(echo)])
        elif packet.kind in (Kind.GRANT, Kind.REPAIR):
            if current.sender:
                self._send(current.sender.answer(packet))
            else:
                self._early.append(packet)

    def _replay_early(self) -> None:
        early, self._early = self._early, deque(maxlen=_EARLY_PACKETS)
        for packet in early:
            if self._round and packet.round_id == self._round.id:
                self._on_packet(packet)

    def _take_model_if_whole(self, current: _ClientRound) -> None:
        receiver = current.receiver
        if not receiver or not receiver.whole:
            return
        current.receiver = None
        try:
            model = receiver.take()
        except RoundError as error:
            self._fail(current.id.round, error)
            return
        self._task = Task(current.id.round, model, json.loads(current.begin.settings_json))
        if model:
            self._report_missing(current, b"")

    def _report_missing(self, current: _ClientRound, pieces: bytes) -> None:
        missing = pb.Missing(pieces=pieces)
        self._output.messages.append(pb.ClientMessage(round=current.id.round, missing=missing))

    def _report_scale(self, current: _ClientRound) -> None:
        if current.collecting and current.scale:
            message = pb.ClientMessage(round=current.id.round, scale=current.scale)
            self._output.messages.append(message)

    def _start_upload(self, current: _ClientRound, announce: pb.Announce) -> None:
        if not current.update or current.sender:
            return
        layout = current.layout
        exponents = unpack_exponents(announce.exponents, layout)
        current.sender = Sender(
            current.begin.seat,
            current.update,
            Quantiser(layout, exponents, announce.client_count),
            CheckWords(current.id, announce, layout.chunk_count),
            self._driver,
        )
        self._replay_early()

    def _send(self, datagrams: list[bytes]) -> None:
        self._output.datagrams += [(self._options.server, datagram) for datagram in datagrams]
