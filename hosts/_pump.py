"""Connects a state machine to real UDP sockets and the real clock."""

import asyncio
import math
import socket
from collections.abc import Callable
from typing import Generic

from fedswitch._errors import InputError
from fedswitch.hosts._batches import BATCH, datagram_batches
from fedswitch.hosts._machine import Address, Machine, Outgoing

# Holds a whole window. The kernel caps it at net.core.rmem_max.
_BUFFER_BYTES = 8 << 20
_BATCHES_A_READ = 8
# Waking costs more than a packet does, so a steady trickle is left to gather for this long.
_GATHER_SECONDS = 0.003
_TRICKLE = 16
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
        self._datagrams = datagram_batches()
        self._read_at = -math.inf
        self._gathering: set[socket.socket] = set()
        self.listen(sock)

    def now(self) -> float:
        return self._loop.time()

    def listen(self, sock: socket.socket) -> None:
        self._sockets.append(sock)
        self._loop.add_reader(sock, self._on_readable, sock)

    def step(self) -> None:
        if not self._sockets:
            return
        output = self._machine.poll(self.now())
        for message in output.messages:
            self._send_message(message)
        if output.datagrams:
            self._datagrams.send(self._sockets[0], output.datagrams)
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
        for sock in self._sockets:
            self._read(sock)
        self.step()

    def _on_readable(self, sock: socket.socket) -> None:
        if sock not in self._sockets:
            return
        before, self._read_at = self._read_at, self.now()
        count = self._read(sock)
        steady = sock in self._gathering or self._read_at < before + _GATHER_SECONDS / 2
        if steady and 0 < count < _TRICKLE:
            if sock not in self._gathering:
                self._gathering.add(sock)
                self._loop.remove_reader(sock)
            self._loop.call_later(_GATHER_SECONDS, self._on_readable, sock)
        elif sock in self._gathering:
            self._gathering.remove(sock)
            self._loop.add_reader(sock, self._on_readable, sock)
        self.step()

    def _read(self, sock: socket.socket) -> int:
        now, count = self.now(), 0
        for _ in range(_BATCHES_A_READ):
            batch = self._datagrams.receive(sock)
            for datagram, source in batch:
                self._machine.on_datagram(datagram, source, now)
            count += len(batch)
            if len(batch) < BATCH:
                break
        return count
