"""The round in which clients sum each other's updates on the way to the server."""

import math

from fedswitch._wire import control_pb2 as pb
from fedswitch._wire.check import CheckWords
from fedswitch._wire.overlay import Gone, Orders, RollCall, decode_note
from fedswitch.hosts._client_round import ClientPart
from fedswitch.hosts._gathering import gather
from fedswitch.hosts._machine import Address
from fedswitch.hosts._overlay.follower import Follower
from fedswitch.hosts._overlay.pull import Meter, PartialSum
from fedswitch.hosts._overlay.result import overlay_result
from fedswitch.hosts._overlay.upload import OverlayUpload
from fedswitch.hosts._quantise import Quantiser
from fedswitch.hosts._server_round import ServerRound, Serving


def serve(current: ServerRound) -> Serving:
    scales = yield from gather(current)
    overlay = OverlayUpload(current, current.live)
    yield from overlay.run()
    return overlay_result(current, scales, overlay)


class Part(ClientPart):
    _quantiser: Quantiser | None = None
    _follower: Follower | None = None

    def on_announce(self, quantiser: Quantiser, checks: CheckWords) -> None:
        self._quantiser = quantiser

    def on_note(self, note: bytes) -> None:
        match decode_note(note):
            case Orders() as orders:
                self._follow(orders)
            case Gone(nodes) if self._follower:
                self._follower.skip(nodes)
            case RollCall():
                self.round.tell(pb.ClientMessage(note=note))

    def on_datagram(self, datagram: bytes, source: Address) -> None:
        if self._follower:
            self._follower.on_datagram(datagram, self.round.now)

    def poll(self) -> float:
        return self._follower.poll(self.round.now) if self._follower else math.inf

    def _follow(self, orders: Orders) -> None:
        current, quantiser, update = self.round, self._quantiser, self.round.update
        assert quantiser, "orders follow the announcement"
        assert update

        def own(chunk: int) -> PartialSum | None:
            if not orders.contributes[chunk]:
                return None
            lanes = quantiser.encode(update.values, update.weight, *orders.spans[chunk])
            return PartialSum(1 << current.begin.seat, lanes)

        def send(address: Address, datagram: bytes) -> None:
            current.send(address, [datagram])

        self._follower = Follower(current.id, orders, current.server, own, send, Meter())
