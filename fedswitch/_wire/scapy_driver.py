"""The packet driver that builds and dissects every packet with the Scapy layers."""

import struct
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedswitch._wire.layers import Order, Piece, Sum, Tag
from fedswitch._wire.packets import Kind, Packet, RoundId
from fedswitch._wire.sizes import LANES

_LANES = struct.Struct(f">{LANES}I")
_KINDS = set(Kind)


class ScapyDriver:
    def encode(self, packet: Packet) -> bytes:
        tag = Tag(
            kind=int(packet.kind),
            chunk=packet.chunk,
            attempt=packet.attempt,
            flags=packet.flags,
            epoch=packet.epoch,
            token=packet.token,
            **packet.round_id._asdict(),
        )
        if packet.kind == Kind.ECHO:
            return bytes(tag)
        if packet.kind == Kind.DATA:
            lanes = list(_LANES.unpack(packet.payload))
            return bytes(tag / Sum(clients=packet.clients, check=packet.check, lanes=lanes))
        order = tag / Order(clients=packet.clients, limit=packet.limit)
        return bytes(order / Piece(data=packet.payload) if packet.kind == Kind.MODEL else order)

    def encode_window(
        self, first: Packet, checks: NDArray[np.uint64], lanes: NDArray[np.uint32]
    ) -> Sequence[bytes]:
        return [
            self.encode(first._replace(chunk=chunk, check=int(check), payload=_LANES.pack(*row)))
            for chunk, (check, row) in enumerate(zip(checks, lanes, strict=True), first.chunk)
        ]

    def decode(self, datagram: bytes) -> Packet | None:
        if len(datagram) < len(Tag()):
            return None
        tag = Tag(datagram)
        packet = Packet(
            tag.kind,
            RoundId(tag.job, tag.incarnation, tag.round),
            tag.chunk,
            tag.attempt,
            int(tag.flags),
            tag.epoch,
            tag.token,
        )
        if Sum in tag and len(tag[Sum].lanes) == LANES:
            lanes = _LANES.pack(*tag[Sum].lanes)
            packet = packet._replace(clients=tag[Sum].clients, check=tag[Sum].check, payload=lanes)
        elif Order in tag:
            piece = tag[Piece].data if Piece in tag else b""
            packet = packet._replace(clients=tag.clients, limit=tag.limit, payload=piece)
        elif tag.kind != Kind.ECHO:
            return None
        # Building it again checks the version, the length and both CRCs at once.
        return packet if tag.kind in _KINDS and self.encode(packet) == datagram else None
