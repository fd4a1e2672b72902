"""MDP in the modes that multicast the model, for a client that is late or hears no multicast."""

from typing import TYPE_CHECKING

from fedswitch._wire import edge
from fedswitch._wire.packets import RoundId
from fedswitch.hosts._download import ModelReceiver
from fedswitch.hosts._edge.hop import Send
from fedswitch.hosts._edge.origin import Origin
from fedswitch.hosts._edge.transfers import Carrier, Fetch
from fedswitch.hosts._machine import Address

if TYPE_CHECKING:
    from fedswitch.hosts._client_round import ClientRound


class CatchUp(Origin):
    """The server's end."""

    def __init__(self, round_id: RoundId, model: bytes, send: Send) -> None:
        super().__init__(round_id, model, send)
        self._furthest: dict[int, int] = {}

    def serve(self, datagram: bytes, source: Address) -> bool:
        """Returns whether a client has got further, and does not only repeat itself."""
        received = self.receive(datagram, source)
        if not received or received[0].kind != edge.REQUEST:
            return False
        seat, pieces = received[0].epoch, edge.unpack_pieces(received[0].payload)
        before = self._furthest.get(seat, -1)
        self._furthest[seat] = max([before, *pieces])
        return self._furthest[seat] > before


def start_fetch(current: "ClientRound", ticket: bytes, receiver: ModelReceiver) -> Carrier:
    """The client's end. It asks only for what the receiver still lacks."""

    def send(address: Address, datagram: bytes) -> None:
        current.send(address, [datagram])

    seat = current.begin.seat
    carrier = Carrier(current.server, current.id, seat, edge.Hello(ticket), send)
    carrier.start(Fetch(seat, receiver), current.now)
    return carrier
