"""The default packet driver: the bytes of the Scapy layers, a whole window at a time."""

import struct
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedswitch._wire.packets import Kind, Packet, RoundId
from fedswitch._wire.sizes import FORMAT_VERSION, LANES, SET_BYTES

TAG = struct.Struct(">BBHQIIBBHI")
_CHUNK_AT = struct.calcsize(">BBHQI")
_BODY_AT = TAG.size + SET_BYTES
_ORDER_END = _BODY_AT + 8
_DATA = np.dtype(
    {
        "names": ["chunk", "check", "lanes"],
        "formats": [">u4", ">u8", (">u4", LANES)],
        "offsets": [_CHUNK_AT, _BODY_AT, _BODY_AT + 8],
    }
)
_BARE_ORDERS = {Kind.GRANT, Kind.REPAIR, Kind.POLL}


class NumpyDriver:
    def encode(self, packet: Packet) -> bytes:
        head = TAG.pack(
            FORMAT_VERSION,
            packet.kind,
            *packet.round_id,
            packet.chunk,
            packet.attempt,
            packet.flags,
            packet.epoch,
            packet.token,
        )
        if packet.kind == Kind.ECHO:
            return head
        head += packet.clients.to_bytes(SET_BYTES, "big")
        if packet.kind == Kind.DATA:
            return head + packet.check.to_bytes(8, "big") + packet.payload
        head += packet.limit.to_bytes(4, "big")
        head += zlib.crc32(head).to_bytes(4, "big")
        if packet.kind == Kind.MODEL:
            return head + _piece_crc(packet.chunk, packet.payload) + packet.payload
        return head

    def encode_window(
        self, first: Packet, checks: NDArray[np.uint64], lanes: NDArray[np.uint32]
    ) -> Sequence[bytes]:
        size = _DATA.itemsize
        buffer = bytearray(self.encode(first).ljust(size, b"\0") * len(checks))
        rows = np.frombuffer(buffer, _DATA)
        rows["chunk"] = np.arange(first.chunk, first.chunk + len(checks))
        rows["check"] = checks
        rows["lanes"] = lanes
        whole = bytes(buffer)
        return [whole[start : start + size] for start in range(0, len(whole), size)]

    def decode(self, datagram: bytes) -> Packet | None:
        size = len(datagram)
        if size < TAG.size or datagram[0] != FORMAT_VERSION:
            return None
        _, kind, job, incarnation, number, chunk, attempt, flags, epoch, token = TAG.unpack_from(
            datagram
        )
        tag = (kind, RoundId(job, incarnation, number), chunk, attempt, flags, epoch, token)
        if kind == Kind.ECHO:
            return Packet(*tag) if size == TAG.size else None
        clients = int.from_bytes(datagram[TAG.size : _BODY_AT], "big")
        body = int.from_bytes(datagram[_BODY_AT:_ORDER_END], "big")
        rest = datagram[_ORDER_END:]
        if kind == Kind.DATA:
            return Packet(*tag, clients, 0, body, rest) if size == _DATA.itemsize else None
        limit, crc = divmod(body, 1 << 32)
        if size < _ORDER_END or crc != zlib.crc32(datagram[: _ORDER_END - 4]):
            return None
        if kind == Kind.MODEL and rest[:4] == _piece_crc(chunk, rest[4:]):
            return Packet(*tag, clients, limit, 0, rest[4:])
        return Packet(*tag, clients, limit) if kind in _BARE_ORDERS and not rest else None


def _piece_crc(chunk: int, piece: bytes) -> bytes:
    return zlib.crc32(piece, chunk).to_bytes(4, "big")
