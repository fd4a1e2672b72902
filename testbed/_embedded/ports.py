"""The switch's ports on Linux. Frames arrive in one shared ring, without a system call each."""

import mmap
import select
import socket
import struct
import time
from collections.abc import Mapping

# From linux/if_packet.h, linux/if_ether.h and asm-generic/socket.h.
_SOL_PACKET, _RX_RING, _VERSION, _IGNORE_OUTGOING, _TPACKET_V2 = 263, 5, 10, 23, 1
_ETH_P_ALL = 3
_SO_SNDBUFFORCE = 32
# tpacket2_hdr's status, captured length and frame offset, and sockaddr_ll's interface index.
_SLOT_HEAD = struct.Struct("I4xIH22xi")
_FREE = bytes(4)

_SLOT_BYTES, _SLOT_COUNT, _BLOCK_BYTES = 2048, 4096, 1 << 16
_RING_BYTES = _SLOT_BYTES * _SLOT_COUNT
# More than a link's queue holds, so that the queue is what drops.
_SEND_BUFFER_BYTES = 8 << 20
_BATCH = 64
# Waking costs more than a frame does, so a steady stream is left to gather for this long.
_GATHER_SECONDS = 0.002


class Ports:
    def __init__(self, interfaces: Mapping[int, str]) -> None:
        self._port_of = {socket.if_nametoindex(name): port for port, name in interfaces.items()}
        self._senders = {port: _sender(name) for port, name in interfaces.items()}
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ETH_P_ALL))
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V2)
        self._socket.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        ring = struct.pack(
            "4I", _BLOCK_BYTES, _RING_BYTES // _BLOCK_BYTES, _SLOT_BYTES, _SLOT_COUNT
        )
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, ring)
        self._ring = mmap.mmap(self._socket.fileno(), _RING_BYTES)
        self._at = 0
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def receive(self) -> list[tuple[int, bytes]]:
        """Waits for frames, and returns each with its port, in their order of arrival."""
        ring, at, frames = self._ring, self._at, []
        if not self._poll.poll(0):
            waited_from = time.monotonic()
            self._poll.poll()
            if time.monotonic() < waited_from + _GATHER_SECONDS:
                time.sleep(_GATHER_SECONDS)
        for _ in range(_BATCH):
            # The status comes first on its own, since the kernel fills in the rest before it.
            if ring[at : at + 4] == _FREE:
                break
            _, size, offset, interface = _SLOT_HEAD.unpack_from(ring, at)
            if interface in self._port_of:
                frames.append((self._port_of[interface], ring[at + offset : at + offset + size]))
            ring[at : at + 4] = _FREE
            at = (at + _SLOT_BYTES) % _RING_BYTES
        self._at = at
        return frames

    def send(self, port: int, frame: bytes) -> None:
        try:
            self._senders[port].send(frame)
        except (KeyError, OSError):
            # No such port, a full queue or a link that is down: the frame is lost.
            return


def _sender(interface: str) -> socket.socket:
    # Protocol 0 receives nothing.
    sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    sock.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, _SEND_BUFFER_BYTES)
    sock.setblocking(False)
    sock.bind((interface, 0))
    return sock
