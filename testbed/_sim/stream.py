"""A reliable, ordered stream of messages, with the frame sizes of gRPC over TCP."""

import struct
from collections.abc import Callable

from fedswitch.testbed._sim.clock import Clock

# As long as a TCP header with timestamps: connection, sequence number, acknowledgement, kind.
_HEADER = struct.Struct(">QIIB15x")
_SEGMENT_BYTES = 1448
# An HTTP/2 frame header and gRPC's length prefix.
_FRAMING = bytes(9 + 5)
_ACK, _PART, _LAST, _CLOSE = range(4)
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 8.0
_RETRIES = 15


def connection_of(segment: bytes) -> int:
    number: int = _HEADER.unpack_from(segment)[0]
    return number


class Stream:
    """One end of a connection."""

    def __init__(
        self,
        clock: Clock,
        connection: int,
        transmit: Callable[[bytes], None],
        on_message: Callable[[bytes], None],
        on_closed: Callable[[], None],
    ) -> None:
        self._clock = clock
        self._connection = connection
        self._transmit = transmit
        self._on_message = on_message
        self._on_closed = on_closed
        self._unacknowledged: dict[int, tuple[int, bytes]] = {}
        self._arrived: dict[int, tuple[int, bytes]] = {}
        self._sent = self._received = 0
        self._message = b""
        self._open = True

    def send(self, message: bytes) -> None:
        if self._open:
            data = _FRAMING + message
            for start in range(0, len(data), _SEGMENT_BYTES):
                stop = start + _SEGMENT_BYTES
                self._queue(_LAST if stop >= len(data) else _PART, data[start:stop])

    def close(self) -> None:
        """As when a process ends: its kernel still tells the other side."""
        if self._open:
            self._open = False
            self._queue(_CLOSE, b"")

    def receive(self, segment: bytes) -> None:
        _, sequence, acknowledged, kind = _HEADER.unpack_from(segment)
        for done in [number for number in self._unacknowledged if number < acknowledged]:
            del self._unacknowledged[done]
        if kind == _ACK:
            return
        if sequence >= self._received:
            self._arrived[sequence] = (kind, segment[_HEADER.size :])
        ready = []
        while self._received in self._arrived:
            ready.append(self._arrived.pop(self._received))
            self._received += 1
        self._emit(0, _ACK, b"")
        for kind, data in ready:
            self._message += data
            if kind == _CLOSE:
                self._break()
            elif kind == _LAST and self._open:
                message, self._message = self._message[len(_FRAMING) :], b""
                self._on_message(message)

    def _queue(self, kind: int, data: bytes) -> None:
        self._unacknowledged[self._sent] = (kind, data)
        self._sent += 1
        self._try(self._sent - 1, 0)

    def _try(self, sequence: int, tries: int) -> None:
        if sequence not in self._unacknowledged:
            return
        if tries > _RETRIES:
            self._break()
            return
        self._emit(sequence, *self._unacknowledged[sequence])
        wait = min(_FIRST_RETRY_SECONDS * 2**tries, _LONGEST_RETRY_SECONDS)
        self._clock.at(self._clock.now + wait, self._try, sequence, tries + 1)

    def _emit(self, sequence: int, kind: int, data: bytes) -> None:
        self._transmit(_HEADER.pack(self._connection, sequence, self._received, kind) + data)

    def _break(self) -> None:
        self._unacknowledged.clear()
        if self._open:
            self._open = False
            self._on_closed()
