"""A client's side of an upload: it sends what the server grants or asks for again."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedswitch._wire.check import CheckWords
from fedswitch._wire.packets import Driver, Kind, Packet
from fedswitch._wire.sizes import LANES
from fedswitch.hosts._quantise import Quantiser
from fedswitch.hosts._round import Update

# Encoding runs at least this far ahead. More would no longer fit the processor's cache.
_ENCODE_CHUNKS = 32


class _Encoded(NamedTuple):
    first: int
    checks: NDArray[np.uint64]
    lanes: NDArray[np.uint32]


class Sender:
    def __init__(
        self, seat: int, update: Update, quantiser: Quantiser, checks: CheckWords, driver: Driver
    ) -> None:
        self._seat = seat
        self._update = update
        self._quantiser = quantiser
        self._checks = checks
        self._driver = driver
        self._chunk_count = quantiser.layout.chunk_count
        self._sent = 0
        self._ahead = _Encoded(0, np.empty(0, np.uint64), np.empty((0, LANES), np.uint32))

    def answer(self, order: Packet) -> list[bytes]:
        """The datagrams for a grant or a repair request that names this client."""
        first, stop = self._sent, min(order.limit, self._chunk_count)
        self._sent = max(first, stop)
        data = Packet(Kind.DATA, order.round_id, token=order.token, clients=1 << self._seat)
        if order.kind == Kind.GRANT:
            # A grant's chunk number acknowledges everything below it.
            return self._datagrams(data, max(first, order.chunk), stop)
        if order.chunk >= self._sent:
            return self._datagrams(data, first, stop)
        again = data._replace(attempt=order.attempt, flags=order.flags)
        return [
            *self._datagrams(data, first, min(order.chunk, stop)),
            *self._datagrams(again, order.chunk, order.chunk + 1),
            *self._datagrams(data, max(first, order.chunk + 1), stop),
        ]

    def _datagrams(self, like: Packet, first: int, stop: int) -> list[bytes]:
        if first >= stop:
            return []
        encoded = self._ahead
        if first < encoded.first:
            # A repair. The update is frozen, so encoding it again gives the same bytes.
            encoded = self._encode(first, stop)
        elif stop > encoded.first + len(encoded.checks):
            ahead = min(max(stop, first + _ENCODE_CHUNKS), self._chunk_count)
            encoded = self._ahead = self._encode(first, ahead)
        rows = slice(first - encoded.first, stop - encoded.first)
        first_packet = like._replace(chunk=first)
        return list(
            self._driver.encode_window(first_packet, encoded.checks[rows], encoded.lanes[rows])
        )

    def _encode(self, first: int, stop: int) -> _Encoded:
        lanes = self._quantiser.encode(self._update.values, self._update.weight, first, stop)
        return _Encoded(first, self._checks.of_client(self._seat, first, lanes), lanes)
