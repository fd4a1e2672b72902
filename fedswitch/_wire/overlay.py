"""The overlay's datagrams, and its notes on the control channel. docs/overlay.md has the layout.

Switches forward these kinds as ordinary IPv4, so a CRC-32 over each datagram guards every hop.
"""

import json
import struct
import zlib
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import NamedTuple

from fedswitch._wire.packets import RoundId
from fedswitch._wire.sizes import FORMAT_VERSION, LANES

# The common tag, whose chunk is the row and whose epoch is the sending node, and then the slot.
_HEAD = struct.Struct(">BBHQIIBxHII")
_CRC_BYTES = 4
ROW_BYTES = 4 * LANES
# With Ethernet, IPv4, UDP and the contributor set of 32 clients.
ROW_FRAME_BITS = 8 * (42 + _HEAD.size + ROW_BYTES + 4 + _CRC_BYTES)


class Kind(IntEnum):
    ASK = 16
    """Says which slot its sender is in, and asks the same of the peer."""
    TELL = 17
    PULL = 18
    """The body lists the rows that the receiver wants."""
    ROW = 19
    """The body is the lanes, and then the contributor set without its leading zero bytes."""


class Datagram(NamedTuple):
    kind: int
    attempt: int
    node: int
    slot: int
    token: int = 0
    row: int = 0
    body: bytes = b""


def encode(round_id: RoundId, datagram: Datagram) -> bytes:
    kind, attempt, node, slot, token, row, body = datagram
    whole = _HEAD.pack(FORMAT_VERSION, kind, *round_id, row, attempt, node, token, slot) + body
    return whole + zlib.crc32(whole).to_bytes(_CRC_BYTES, "big")


def decode(round_id: RoundId, data: bytes) -> Datagram | None:
    """None for anything but a whole overlay datagram of that round."""
    whole, crc = data[:-_CRC_BYTES], int.from_bytes(data[-_CRC_BYTES:], "big")
    if len(whole) < _HEAD.size or crc != zlib.crc32(whole):
        return None
    version, kind, *tag, row, attempt, node, token, slot = _HEAD.unpack_from(whole)
    if version != FORMAT_VERSION or not Kind.ASK <= kind <= Kind.ROW or tuple(tag) != round_id:
        return None
    return Datagram(kind, attempt, node, slot, token, row, whole[_HEAD.size :])


@dataclass(frozen=True)
class Orders:
    """Starts an attempt at one node, which derives its steps from the seed."""

    attempt: int
    seed: int
    node: int
    nodes: int
    replicas: int
    spans: list[tuple[int, int]]
    """Each chunk's first row, and the row after its last."""
    contributes: list[bool]
    """For each chunk, whether the node adds its own update. It passes on others' either way."""
    peers: list[tuple[int, str, int]]
    """The number, IP address and port of each client that it meets."""
    threshold_seconds: float | None
    patience_seconds: float
    setup_seconds: float


@dataclass(frozen=True)
class Gone:
    """These nodes of the attempt have left the round."""

    nodes: list[int]


@dataclass(frozen=True)
class RollCall:
    """The client sends it back, to show that it is alive."""

    attempt: int


Note = Orders | Gone | RollCall
_NOTES: dict[str, type[Note]] = {kind.__name__: kind for kind in (Orders, Gone, RollCall)}


def encode_note(note: Note) -> bytes:
    return json.dumps([type(note).__name__, asdict(note)], separators=(",", ":")).encode()


def decode_note(data: bytes) -> Note:
    kind, content = json.loads(data)
    return _NOTES[kind](**content)
