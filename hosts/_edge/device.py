"""A device's part in a round: it fetches the model and uploads, through its box while that answers.

A box's acknowledgement only paces the device. The update is kept until the server has all of it.
"""

import logging
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedswitch._errors import RoundError
from fedswitch._wire import control_pb2 as pb
from fedswitch._wire import edge
from fedswitch.hosts._client_round import ClientPart, ClientRound
from fedswitch.hosts._download import ModelReceiver
from fedswitch.hosts._edge import notes
from fedswitch.hosts._edge.means import chunk_edges
from fedswitch.hosts._edge.transfers import Carrier, Fetch, Push, indices_in
from fedswitch.hosts._machine import Address
from fedswitch.hosts._round import Update

log = logging.getLogger(__name__)

# A box counts as dead after this long without progress, and this many round trips.
_BOX_PATIENCE_SECONDS, _BOX_PATIENCE_TRIPS = 2.0, 4


class Device(ClientPart):
    def __init__(self, current: ClientRound) -> None:
        super().__init__(current)
        self._carrier: Carrier | None = None
        self._box: Address | None = None
        self._receiver: ModelReceiver | None = None
        self._seat = 0
        self._ticket = b""
        self._report_seconds = self._reported_at = math.inf

    def on_note(self, note: bytes) -> None:
        fields = notes.unpack(note)
        if fields.get("kind") == notes.ASSIGN:
            self._seat, self._ticket = fields["seat"], bytes.fromhex(fields["ticket"])
            self._box = tuple(fields["box"]) or None
            self._report_seconds, self._reported_at = fields["report_seconds"], self.round.now
            self._aim(
                self._box or self.round.server, [int(group, 16) for group in fields["groups"]]
            )
            self._fetch_afresh()
        elif fields.get("kind") == notes.REPAIR and self.round.update:
            self._leave_box()
            self._push(indices_in(bytes.fromhex(fields["chunks"])))

    def on_update(self, update: Update) -> None:
        self._tell(notes.READY)
        self._push(range(len(self._edges) - 1))

    def on_datagram(self, datagram: bytes, source: Address) -> None:
        if self._carrier:
            self._carrier.on_datagram(datagram, self.round.now)
            self._finish_if_done(self._carrier)

    def poll(self) -> float:
        carrier, now = self._carrier, self.round.now
        if not carrier or not (transfer := carrier.transfer):
            return math.inf
        if carrier.progress_at >= self._reported_at + self._report_seconds:
            self._reported_at = now
            self._tell(notes.PROGRESS)
        if not self._box:
            return carrier.poll(now)
        patience = min(_BOX_PATIENCE_SECONDS, self._report_seconds)
        give_up_at = carrier.progress_at + patience + _BOX_PATIENCE_TRIPS * transfer.flight.rtt
        if now < give_up_at:
            return min(carrier.poll(now), give_up_at)
        log.debug("The edge box at %s:%d does not answer; going to the server", *self._box)
        self._leave_box()
        # In an upload the server answers with the chunks that it lacks.
        self._tell(notes.DIRECT)
        if self._receiver:
            self._fetch(self._receiver)
        return self.poll()

    @cached_property
    def _edges(self) -> NDArray[np.int64]:
        return chunk_edges(self.round.begin.tensor_sizes)

    def _aim(self, address: Address, groups: Sequence[int] = ()) -> None:
        hello = edge.Hello(self._ticket, groups)
        self._carrier = Carrier(address, self.round.id, self._seat, hello, self._send)

    def _leave_box(self) -> None:
        if self._box:
            self._box = None
            self._aim(self.round.server)

    def _fetch_afresh(self) -> None:
        self._fetch(ModelReceiver(self.round.begin.model_bytes, self.round.begin.model_sha256))

    def _fetch(self, receiver: ModelReceiver) -> None:
        assert self._carrier
        self._receiver = receiver
        self._carrier.start(Fetch(self._seat, receiver), self.round.now)
        self._finish_if_done(self._carrier)

    def _push(self, chunks: Sequence[int]) -> None:
        assert self._carrier
        assert self.round.update
        push = Push(self._seat, self.round.update, self._edges, chunks)
        self._carrier.start(push, self.round.now)

    def _finish_if_done(self, carrier: Carrier) -> None:
        if not (transfer := carrier.transfer) or transfer.left:
            return
        receiver, self._receiver, carrier.transfer = self._receiver, None, None
        if not receiver:
            self._tell(notes.HANDED_OVER, rtt=transfer.flight.rtt)
            return
        try:
            self.round.hand_out(receiver.take())
        except RoundError as error:
            if not self._box:
                self.round.fail(error)
                return
            log.warning("The edge box at %s:%d served a wrong model", *self._box)
            self._tell(notes.DIRECT)
            self._leave_box()
            self._fetch_afresh()
        else:
            self._tell(notes.HAS_MODEL)

    def _tell(self, kind: str, **fields: object) -> None:
        self.round.tell(pb.ClientMessage(note=notes.pack(kind, **fields)))

    def _send(self, address: Address, datagram: bytes) -> None:
        self.round.send(address, [datagram])
