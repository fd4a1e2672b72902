"""Sends and receives many datagrams in one system call, on Linux. Elsewhere it takes one each."""

import contextlib
import ctypes
import socket
import struct
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from fedswitch.hosts._machine import Address

BATCH = 64
_SLOT_BYTES = 2048
_NAME_BYTES = 16


class Datagrams:
    """For a non-blocking socket. What cannot be sent is lost, which the protocols repair."""

    def send(self, sock: socket.socket, datagrams: Sequence[tuple[Address, bytes]]) -> None:
        for address, datagram in datagrams:
            with contextlib.suppress(OSError):
                sock.sendto(datagram, address)

    def receive(self, sock: socket.socket) -> list[tuple[bytes, Address]]:
        """Up to BATCH."""
        received: list[tuple[bytes, Address]] = []
        with contextlib.suppress(BlockingIOError):
            while len(received) < BATCH:
                received.append(sock.recvfrom(_SLOT_BYTES))
        return received


class _Vector(ctypes.Structure):
    _fields_ = (("base", ctypes.c_void_p), ("size", ctypes.c_size_t))


class _Header(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_void_p),
        ("name_size", ctypes.c_uint),
        ("vectors", ctypes.c_void_p),
        ("vector_count", ctypes.c_size_t),
        ("control", ctypes.c_void_p),
        ("control_size", ctypes.c_size_t),
        ("flags", ctypes.c_int),
    )


class _Message(ctypes.Structure):
    _fields_ = (("header", _Header), ("size", ctypes.c_uint))


class _Slots:
    """An array of mmsghdr, each with a buffer. `name_step` is 0 if all share one address."""

    def __init__(self, name_step: int) -> None:
        self._memory = ctypes.create_string_buffer(BATCH * _SLOT_BYTES)
        self.names = ctypes.create_string_buffer(BATCH * _NAME_BYTES)
        self.data = memoryview(self._memory).cast("B")
        base, names = ctypes.addressof(self._memory), ctypes.addressof(self.names)
        self.vectors = [_Vector(base + n * _SLOT_BYTES, _SLOT_BYTES) for n in range(BATCH)]
        self.array = (_Message * BATCH)()
        self.messages = list(self.array)
        for n, (message, vector) in enumerate(zip(self.messages, self.vectors, strict=True)):
            name = names + n * name_step
            message.header = _Header(name, _NAME_BYTES, ctypes.addressof(vector), 1)


class _LinuxDatagrams(Datagrams):
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._out, self._in = _Slots(0), _Slots(_NAME_BYTES)

    def send(self, sock: socket.socket, datagrams: Sequence[tuple[Address, bytes]]) -> None:
        data, vectors = self._out.data, self._out.vectors
        for address, run in groupby(datagrams, itemgetter(0)):
            self._out.names.raw = _name_of(address)
            count = 0
            for _, datagram in run:
                at, vectors[count].size = count * _SLOT_BYTES, len(datagram)
                if len(datagram) > _SLOT_BYTES:
                    raise ValueError(f"a datagram of {len(datagram)} bytes fits no frame")
                data[at : at + len(datagram)] = datagram
                count = (count + 1) % BATCH
                if not count:
                    self._libc.sendmmsg(sock.fileno(), self._out.array, BATCH, 0)
            if count:
                self._libc.sendmmsg(sock.fileno(), self._out.array, count, 0)

    def receive(self, sock: socket.socket) -> list[tuple[bytes, Address]]:
        slots = self._in
        count = self._libc.recvmmsg(sock.fileno(), slots.array, BATCH, 0, None)
        names = slots.names.raw
        return [
            (
                bytes(slots.data[n * _SLOT_BYTES : n * _SLOT_BYTES + slots.messages[n].size]),
                _address_of(names[n * _NAME_BYTES + 2 : n * _NAME_BYTES + 8]),
            )
            for n in range(count)
        ]


@lru_cache(maxsize=4096)
def _name_of(address: Address) -> bytes:
    family = struct.pack("H", socket.AF_INET)
    return family + struct.pack(">H4s8x", address[1], socket.inet_aton(address[0]))


@lru_cache(maxsize=4096)
def _address_of(port_and_ip: bytes) -> Address:
    return socket.inet_ntoa(port_and_ip[2:]), int.from_bytes(port_and_ip[:2], "big")


def datagram_batches() -> Datagrams:
    return _LinuxDatagrams() if sys.platform == "linux" else Datagrams()
