"""What translated programs call. Each function does what BMv2's does."""

import struct
import zlib
from collections.abc import Iterable

# No field is wider, so a longer shift would only use up memory.
_LONGEST_SHIFT = 1 << 16


class TooShort(Exception):
    """A lookahead went past the end of the frame."""


def peek(frame: bytes, at: int, offset: int, bits: int) -> int:
    end = at + -(-(offset + bits) // 8)
    if end > len(frame):
        raise TooShort
    return int.from_bytes(frame[at:end], "big") >> -(offset + bits) % 8 & (1 << bits) - 1


def shifted(value: int, places: int) -> int:
    return value << min(places, _LONGEST_SHIFT)


def two_comp_mod(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def signed(value: int, bits: int) -> int:
    """BMv2 leaves a number that fits the bits as it is, even if its top bit is set."""
    return value if 0 <= value < 1 << bits else two_comp_mod(value, bits)


def sat_cast(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return max(-half, min(value, half - 1))


def usat_cast(value: int, bits: int) -> int:
    return max(0, min(value, (1 << bits) - 1))


def packed(fields: Iterable[tuple[int, int]]) -> bytes:
    """Values and their widths, joined, with zeros up to a whole byte."""
    joined = total = 0
    for value, bits in fields:
        joined = joined << bits | value
        total += bits
    return (joined << -total % 8).to_bytes(-(-total // 8), "big")


def crc16(data: bytes) -> int:
    """CRC-16/ARC."""
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return crc


def csum16(data: bytes) -> int:
    """The Internet checksum. A sum of 16-bit words with carries is the number modulo 2^16 - 1."""
    number = int.from_bytes(data + bytes(len(data) % 2), "big")
    return -number % 0xFFFF if number else 0xFFFF


def identity(data: bytes) -> int:
    return int.from_bytes(data[:8], "big")


HASHES = {"crc32": zlib.crc32, "crc16": crc16, "csum16": csum16, "identity": identity}
NAMES = {
    **HASHES,
    **{f.__name__: f for f in (peek, shifted, two_comp_mod, signed, sat_cast, usat_cast, packed)},
    "TooShort": TooShort,
    "number": int.from_bytes,
    "unpack": struct.unpack,
}
