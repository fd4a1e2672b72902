"""Connects a state machine to real UDP sockets and the real clock."""

import asyncio
import contextlib
import math
import socket
from collections.abc import Callable
from typing import Generic

from fedswitch._errors import InputError
from fedswitch.hosts._machine import Address, Machine, Outgoing

# Holds a whole window. The kernel caps it at net.core.rmem_max.
_BUFFER_BYTES = 8 << 20
_READ_BATCH = 256
_TTL = 255


def udp_socket(address: Address, *, group_via: str | None = None) -> socket.socket:
    """A socket bound to `address`: a multicast group, if `group_via` is the local address."""
    sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        sock.setblocking(False)
        for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
            sock.setsockopt(socket.SOL_SOCKET, option, _BUFFER_BYTES)
        if group_via:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            membership = socket.inet_aton(address[0]) + socket.inet_aton(group_via)
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        else:
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(address[0]))
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, _TTL)
        sock.bind(address)
    except OSError as error:
        sock.close()
        raise InputError(f"cannot listen on {address[0]}:{address[1]}: {error}") from error
    return sock


class Pump(Generic[Outgoing]):
    """Lives on the event loop. Call `step` after giving the machine any event."""

    def __init__(
        self,
        machine: Machine[Outgoing],
        sock: socket.socket,
        send_message: Callable[[Outgoing], None],
        after_step: Callable[[], None],
    ) -> None:
        self._machine = machine
        self._send_message = send_message
        self._after_step = after_step
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._sockets: list[socket.socket] = []
        self.listen(sock)

    def now(self) -> float:
        return self._loop.time()

    def listen(self, sock: socket.socket) -> None:
        self._sockets.append(sock)
        self._loop.add_reader(sock, self._read, sock)

    def step(self) -> None:
        if not self._sockets:
            return
        output = self._machine.poll(self.now())
        for message in output.messages:
            self._send_message(message)
        # A full buffer or a link that is down is packet loss, which the protocol repairs.
        with contextlib.suppress(OSError):
            for address, datagram in output.datagrams:
                self._sockets[0].sendto(datagram, address)
        if output.deadline < (self._timer.when() if self._timer else math.inf):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(output.deadline, self._on_timer)
        self._after_step()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        while self._sockets:
            with self._sockets.pop() as sock:
                self._loop.remove_reader(sock)

    def _on_timer(self) -> None:
        self._timer = None
        # After a stall the answers are waiting in the socket, and must not count as lost.
        self._read(self._sockets[-1])

    def _read(self, sock: socket.socket) -> None:
        now = self.now()
        with contextlib.suppress(BlockingIOError):
            for _ in range(_READ_BATCH):
                self._machine.on_datagram(*sock.recvfrom(2048), now)
        self.step()
