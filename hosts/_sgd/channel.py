"""Carries messages to one neighbour over UDP: whole, in order, at most once, one at a time."""

import math
from collections import deque

from fedswitch._wire.sgd_packets import MAX_ACKNOWLEDGED, PIECE_BYTES, Ack, Piece
from fedswitch.hosts._window import BURST, Window

# Small, because all of a worker's children share its link.
_HEADROOM = 8
_REORDER_SECONDS = 0.005


class Sender:
    def __init__(self) -> None:
        self._window = Window()
        self._serial = 0
        self._heard_at = self._retry_at = self._resume_at = 0.0
        self.abandon()

    @property
    def is_free(self) -> bool:
        return not self._waiting and not self._in_flight

    @property
    def deadline(self) -> float:
        if self._waiting and len(self._in_flight) < self._window.size(_HEADROOM):
            return self._resume_at
        return self._retry_at if self._in_flight else math.inf

    def abandon(self) -> None:
        self._data = b""
        self._waiting: deque[int] = deque()
        # Each piece's token and time, oldest first.
        self._in_flight: dict[int, tuple[int, float]] = {}

    def start(self, data: bytes, now: float) -> None:
        self._serial += 1
        self._data = data
        self._waiting.extend(range(self._total))
        self._heard_at = now

    def on_ack(self, ack: Ack, now: float) -> None:
        if ack.serial != self._serial:
            self._window.deliver(0, ack.token, now, from_all=True)
            return
        token, sent_at = self._in_flight.get(ack.places[-1], (None, 0.0))
        arrived = set(ack.places)
        done = [place for place in self._in_flight if place < ack.first_missing or place in arrived]
        for place in done:
            del self._in_flight[place]
        self._window.deliver(len(done), ack.token, now, from_all=True)
        if ack.first_missing == self._total:
            self.abandon()
        elif token == ack.token:
            overtaken = sent_at - _REORDER_SECONDS
            self._send_again([p for p, (_, at) in self._in_flight.items() if at < overtaken])
        self._heard_at = now
        self._retry_at = now + self._window.timeout(0)

    def poll(self, now: float) -> list[Piece]:
        if now < self.deadline:
            return []
        room = min(self._window.size(_HEADROOM) - len(self._in_flight), len(self._waiting), BURST)
        if room <= 0:
            # Silence may only mean a long queue. The answer to one piece shows what was lost.
            self._send_again([next(iter(self._in_flight))])
            room = 1
        token = self._window.stamp(now)
        places = [self._waiting.popleft() for _ in range(room)]
        self._in_flight.update(dict.fromkeys(places, (token, now)))
        self._retry_at = now + self._window.timeout(now - self._heard_at)
        self._resume_at = now + self._window.pause_after(room) if room == BURST else now
        return [Piece(self._serial, place, token, self._total, self._at(place)) for place in places]

    @property
    def _total(self) -> int:
        return math.ceil(len(self._data) / PIECE_BYTES)

    def _at(self, place: int) -> bytes:
        return self._data[place * PIECE_BYTES : (place + 1) * PIECE_BYTES]

    def _send_again(self, places: list[int]) -> None:
        for place in reversed(places):
            del self._in_flight[place]
            self._waiting.appendleft(place)


class Receiver:
    def __init__(self) -> None:
        self._begin(0)

    def _begin(self, serial: int) -> None:
        self._serial = serial
        self._parts: dict[int, bytes] = {}
        self._unacknowledged: list[int] = []
        self._first_missing = self._token = 0

    def on_piece(self, piece: Piece) -> bytes | None:
        """The message, if this piece completes it."""
        if piece.serial < self._serial:
            return None
        if piece.serial > self._serial:
            self._begin(piece.serial)
        self._unacknowledged.append(piece.place)
        self._token = piece.token
        if piece.place < self._first_missing:
            return None
        self._parts[piece.place] = piece.data
        while self._first_missing in self._parts:
            self._first_missing += 1
        if self._first_missing < piece.total:
            return None
        return b"".join(self._parts.pop(place) for place in range(piece.total))

    def take_ack(self) -> Ack | None:
        if not self._unacknowledged:
            return None
        places, self._unacknowledged = self._unacknowledged[-MAX_ACKNOWLEDGED:], []
        return Ack(self._serial, self._first_missing, self._token, tuple(places))
