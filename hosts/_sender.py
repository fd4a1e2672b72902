"""A client's side of an upload: it sends what the server grants or asks for again."""

import numpy as np

from fedswitch._wire.check import CheckWords
from fedswitch._wire.packets import Driver, Kind, Packet
from fedswitch._wire.sizes import LANES
from fedswitch.hosts._quantise import Quantiser
from fedswitch.hosts._round import Update

# Encoding runs this far ahead of the window, rather than all at once before the first packet.
_ENCODE_CHUNKS = 128


class Sender:
    def __init__(
        self, seat: int, update: Update, quantiser: Quantiser, checks: CheckWords, driver: Driver
    ) -> None:
        self._seat = seat
        self._update = update
        self._quantiser = quantiser
        self._checks = checks
        self._driver = driver
        chunk_count = quantiser.layout.chunk_count
        self._lanes = np.empty((chunk_count, LANES), np.uint32)
        self._check_words = np.empty(chunk_count, np.uint64)
        self._encoded = self._sent = 0

    def answer(self, order: Packet) -> list[bytes]:
        """The datagrams for a grant or a repair request that names this client."""
        first, stop = self._sent, min(order.limit, len(self._lanes))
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
        if stop > self._encoded:
            ahead = slice(self._encoded, min(stop + _ENCODE_CHUNKS, len(self._lanes)))
            values, weight = self._update.values, self._update.weight
            lanes = self._quantiser.encode(values, weight, ahead.start, ahead.stop)
            self._lanes[ahead] = lanes
            self._check_words[ahead] = self._checks.of_client(self._seat, ahead.start, lanes)
            self._encoded = ahead.stop
        checks, lanes = self._check_words[first:stop], self._lanes[first:stop]
        return list(self._driver.encode_window(like._replace(chunk=first), checks, lanes))
