"""A device's transfers over one hop: MDP's requests, and MUP's chunks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fedswitch._wire import edge
from fedswitch._wire.packets import Packet, RoundId
from fedswitch.hosts._download import ModelReceiver
from fedswitch.hosts._edge.flight import Flight, token_at
from fedswitch.hosts._edge.hop import Hop, Send, keyed_number
from fedswitch.hosts._edge.means import to_share
from fedswitch.hosts._machine import Address
from fedswitch.hosts._round import Update


def indices_in(bitmap: bytes) -> list[int]:
    indices: list[int] = np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8))).tolist()
    return indices


class Transfer:
    """Moves each of `items`, and again until it is answered."""

    def __init__(self, seat: int, items: Sequence[int]) -> None:
        self.flight = Flight()
        self.seat = seat
        self.left = len(items)
        self.fresh: Iterator[int] = iter(items)

    def send(self, hop: Hop, items: list[int], token: int) -> None:
        raise NotImplementedError

    def receive(self, packet: Packet, now: float) -> None:
        raise NotImplementedError


class Fetch(Transfer):
    """MDP: asks for the pieces that the receiver lacks."""

    def __init__(self, seat: int, receiver: ModelReceiver) -> None:
        super().__init__(seat, indices_in(receiver.missing()))
        self._receiver = receiver

    def send(self, hop: Hop, items: list[int], token: int) -> None:
        hop.request(items, self.seat, token)

    def receive(self, packet: Packet, now: float) -> None:
        if packet.kind == edge.PIECE and self.flight.answer(packet.chunk, packet.token, now):
            self._receiver.receive(packet)
            self.left -= 1


class Push(Transfer):
    """MUP: sends chunks of a frozen update. A chunk is the same bytes however often it is sent."""

    def __init__(
        self, seat: int, update: Update, edges: NDArray[np.int64], chunks: Sequence[int]
    ) -> None:
        super().__init__(seat, chunks)
        self._update = update
        self._edges = edges

    def send(self, hop: Hop, items: list[int], token: int) -> None:
        for chunk in items:
            values = self._update.values[self._edges[chunk] : self._edges[chunk + 1]]
            body = to_share(values, 1 << self.seat, self._update.weight).pack()
            flags = edge.FLAG_ACK_NOW if chunk == items[-1] else 0
            hop.send(edge.SUM, chunk, self.seat, token, body, flags)

    def receive(self, packet: Packet, now: float) -> None:
        if packet.kind == edge.ACK:
            for chunk, seat, token in edge.unpack_receipts(packet.payload):
                self.left -= seat == self.seat and self.flight.answer(chunk, token, now)


class Carrier:
    """Runs a device's transfers to one address, a box's or the server's."""

    def __init__(
        self, address: Address, round_id: RoundId, seat: int, hello: edge.Hello, send: Send
    ) -> None:
        self.transfer: Transfer | None = None
        self.progress_at = -math.inf
        """When a transfer last began or got on."""
        self._round_id = round_id
        self._hello = hello
        self._hop = Hop(address, round_id, keyed_number(hello.ticket, seat, address), send)

    def start(self, transfer: Transfer, now: float) -> None:
        self.transfer, self.progress_at = transfer, now

    def on_datagram(self, datagram: bytes, now: float) -> None:
        packet = edge.decode(datagram)
        if not packet or packet.round_id != self._round_id:
            return
        if packet.kind == edge.WELCOME:
            self._hop.on_welcome(packet)
        elif (transfer := self.transfer) and packet.check == self._hop.cookie:
            left = transfer.left
            transfer.receive(packet, now)
            if transfer.left < left:
                self.progress_at = now

    def poll(self, now: float) -> float:
        if not (transfer := self.transfer):
            return math.inf
        if self._hop.cookie is None:
            return self._hop.greet(self._hello, now)
        flight = transfer.flight
        if items := flight.due(now, transfer.fresh):
            transfer.send(self._hop, items, token_at(now))
        if flight.stalled:
            # A box that has restarted, or a NAT that has moved this device, voids the cookie.
            return min(flight.deadline, self._hop.greet(self._hello, now))
        return flight.deadline
