"""The receiving end of one transfer. It asks for rows, a window at a time, until it has all."""

from collections import OrderedDict, deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedswitch._wire.overlay import ROW_BYTES, ROW_FRAME_BITS
from fedswitch._wire.sizes import LANES
from fedswitch.hosts._overlay.options import LinkSpeed
from fedswitch.hosts._window import BURST, Window

# Rows under way beyond what fills the path. They keep the link busy while a host is not scheduled.
HEADROOM = 3 * BURST // 2
# Each request wakes the sender, so one asks for at least this many rows where it can.
_LEAST_ROWS = BURST // 2


@dataclass(frozen=True)
class PartialSum:
    """Exactly the sum of the clients in the set, a row of lanes for each packet of a chunk."""

    clients: int
    lanes: NDArray[np.uint32]

    def __add__(self, other: "PartialSum") -> "PartialSum":
        assert not self.clients & other.clients
        return PartialSum(self.clients | other.clients, self.lanes + other.lanes)


@dataclass
class Meter:
    """What a node's finished transfers show of its links."""

    transfers: int = 0
    round_trip_seconds: float = 0.0
    streamed_rows: int = 0
    streaming_seconds: float = 0.0
    repairs: int = 0

    def speed(self) -> LinkSpeed | None:
        if not self.streaming_seconds or not self.round_trip_seconds:
            return None
        rate = self.streamed_rows * ROW_FRAME_BITS / self.streaming_seconds / 1e6
        # One round trip starts the rows, and half of one goes on each end's change of slot.
        return LinkSpeed(rate, 2 * self.round_trip_seconds / self.transfers)


class Pull:
    def __init__(
        self, rows: int, window: Window, meter: Meter, first_retry_seconds: float, now: float
    ) -> None:
        self.progress_at = self.deadline = now
        self._window = window
        self._meter = meter
        self._first_retry_seconds = first_retry_seconds
        self._size = rows
        self._rows: dict[int, bytes] = {}
        self._clients = b""
        self._wanted = deque(range(rows))
        # Row and token, in the order asked, which is the order in which the sender answers.
        self._asked: OrderedDict[int, int] = OrderedDict()
        self._started_at = self._first_at = self._asked_at = self._next_ask_at = now

    @property
    def whole(self) -> bool:
        return len(self._rows) == self._size

    def receive(self, row: int, token: int, body: bytes, now: float) -> None:
        clients = body[ROW_BYTES:]
        if row in self._rows or row >= self._size or not any(clients):
            return
        if not self._rows:
            self._clients, self._first_at = clients, now
        elif clients != self._clients:
            return
        self._rows[row] = body[:ROW_BYTES]
        self.progress_at = now
        self._window.deliver(1, token, now, from_all=True)
        if self._asked.get(row) == token:
            while (lost := self._asked.popitem(last=False)[0]) != row:
                self._wanted.append(lost)
                self._meter.repairs += 1
        elif self._asked.pop(row, None) is None:
            self._wanted.remove(row)

    def poll(self, now: float) -> tuple[int, list[int]] | None:
        """A token and the rows to ask for, if any. Sets `deadline` to when there may be more."""
        room = self._window.size(HEADROOM) - len(self._asked)
        count = min(room, len(self._wanted), BURST)
        if self._wanted and count >= min(_LEAST_ROWS, len(self._wanted)):
            if now < self._next_ask_at:
                self.deadline = self._next_ask_at
                return None
            self._next_ask_at = now + self._window.pause_after(count)
            return self._ask([self._wanted.popleft() for _ in range(count)], now)
        quiet_since = max(self.progress_at, self._asked_at)
        self.deadline = quiet_since + self._retry_seconds(quiet_since - self.progress_at)
        if now < self.deadline:
            return None
        # The rest may only be queued. One row is asked for again, and its answer shows their fate.
        self._meter.repairs += 1
        return self._ask([self._asked.popitem()[0]], now)

    def take(self) -> PartialSum:
        meter = self._meter
        meter.transfers += 1
        meter.round_trip_seconds += self._first_at - self._started_at
        meter.streamed_rows += self._size - 1
        meter.streaming_seconds += self.progress_at - self._first_at
        lanes = np.frombuffer(b"".join(self._rows[row] for row in range(self._size)), ">u4")
        clients = int.from_bytes(self._clients, "big")
        return PartialSum(clients, lanes.astype(np.uint32).reshape(-1, LANES))

    def _ask(self, rows: list[int], now: float) -> tuple[int, list[int]]:
        token = self._window.stamp(now)
        self._asked.update(dict.fromkeys(rows, token))
        self._asked_at = self.deadline = now
        return token, rows

    def _retry_seconds(self, silent_seconds: float) -> float:
        if self._window.smoothed_rtt:
            return self._window.timeout(silent_seconds)
        return max(self._first_retry_seconds, silent_seconds / 4)
