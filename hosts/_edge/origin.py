"""The server's end of MDP, in every mode, and the gate that MUP also comes through."""

import hashlib
import secrets

from fedswitch._wire import edge
from fedswitch._wire.packets import Packet, RoundId
from fedswitch._wire.sizes import MODEL_PIECE_BYTES
from fedswitch.hosts._edge.gate import Gate, Peer
from fedswitch.hosts._edge.hop import Send
from fedswitch.hosts._machine import Address


class Origin:
    def __init__(
        self, round_id: RoundId, model: bytes, send: Send, chunk_count: int = 0, seat_count: int = 0
    ) -> None:
        ticket, secret = (secrets.token_bytes(edge.TICKET_BYTES) for _ in range(2))
        self.gate = Gate(round_id, ticket, secret, send)
        version = hashlib.sha256(model).digest()[: edge.VERSION_BYTES]
        self.facts = edge.Facts(len(model), version, chunk_count, seat_count, (1 << seat_count) - 1)
        self._model = model

    def receive(self, datagram: bytes, source: Address) -> tuple[Packet, Peer] | None:
        """Answers a hello or a request. Returns any packet that came with the right cookie."""
        packet, gate = edge.decode(datagram), self.gate
        if not packet or packet.round_id != gate.round_id:
            return None
        if packet.kind == edge.HELLO:
            if (hello := edge.Hello.unpack(packet.payload)) and gate.admits(hello):
                gate.welcome(source, packet.check, self.facts)
            return None
        if not (peer := gate.peer_of(packet, source)):
            return None
        if packet.kind == edge.REQUEST:
            for index in edge.unpack_pieces(packet.payload):
                start = index * MODEL_PIECE_BYTES
                if piece := self._model[start : start + MODEL_PIECE_BYTES]:
                    gate.send_piece(peer, index, packet.epoch, packet.token, piece)
        return packet, peer
