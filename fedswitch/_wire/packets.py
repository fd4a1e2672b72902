"""The packets as values, and what a driver must do to turn them into bytes and back."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fedswitch._wire.sizes import DEFINES


class Kind(IntEnum):
    DATA = DEFINES["KIND_DATA"]
    ECHO = DEFINES["KIND_ECHO"]
    GRANT = DEFINES["KIND_GRANT"]
    REPAIR = DEFINES["KIND_REPAIR"]
    MODEL = DEFINES["KIND_MODEL"]
    POLL = DEFINES["KIND_POLL"]


class RoundId(NamedTuple):
    job: int
    incarnation: int
    round: int


class Packet(NamedTuple):
    """One datagram. docs/protocol.md says which kinds carry which fields."""

    kind: int
    round_id: RoundId
    chunk: int = 0
    attempt: int = 0
    flags: int = 0
    epoch: int = 0
    token: int = 0
    clients: int = 0
    limit: int = 0
    check: int = 0
    payload: bytes = b""


class Driver(Protocol):
    def encode(self, packet: Packet) -> bytes: ...

    def encode_window(
        self, first: Packet, checks: NDArray[np.uint64], lanes: NDArray[np.uint32]
    ) -> Sequence[bytes]:
        """Data packets like `first` for consecutive chunks, one for each row of `lanes`."""

    def decode(self, datagram: bytes) -> Packet | None:
        """None for anything but a whole packet of our format whose CRCs hold."""


def set_of(seats: Iterable[int]) -> int:
    """The contributor set that has these clients' bits."""
    return sum(1 << seat for seat in set(seats))


def seats_in(clients: int) -> Iterator[int]:
    """The bits of a contributor set, lowest first."""
    while clients:
        lowest = clients & -clients
        yield lowest.bit_length() - 1
        clients ^= lowest


def group_address(job: int) -> str:
    """The IPv4 multicast group of a job's downstream packets."""
    return f"239.70.{job >> 8}.{job & 0xFF}"
