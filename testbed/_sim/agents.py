"""Runs the hosts' state machines on simulated interfaces."""

import math
from functools import partial
from typing import Generic

from fedswitch._wire import control_pb2 as pb
from fedswitch._wire.packets import Driver
from fedswitch._wire.sizes import UDP_PORT
from fedswitch.hosts import _server
from fedswitch.hosts._client import Client, ClientOptions
from fedswitch.hosts._machine import Machine, Outgoing
from fedswitch.hosts._round import Worker, attempt
from fedswitch.hosts._server import Server, ServerOptions
from fedswitch.testbed._sim import frames
from fedswitch.testbed._sim.clock import Clock
from fedswitch.testbed._sim.network import Interface
from fedswitch.testbed._sim.stream import Stream, connection_of


class _Agent(Generic[Outgoing]):
    def __init__(self, clock: Clock, interface: Interface, machine: Machine[Outgoing]) -> None:
        self.alive = True
        self._clock = clock
        self._interface = interface
        self._machine = machine
        self._streams: dict[int, Stream] = {}
        self._wake_at = math.inf
        interface.listeners.append(self._receive)
        self.wake()

    def wake(self) -> None:
        """Poll the machine, once this instant's other events are in."""
        self._wake(self._clock.now)

    def kill(self) -> None:
        self.alive = False
        for stream in self._streams.values():
            stream.close()

    def _wake(self, time: float) -> None:
        if time < self._wake_at:
            self._wake_at = time
            self._clock.at(time, self._step, time)

    def _step(self, due: float) -> None:
        if due != self._wake_at or not self.alive:
            return
        self._wake_at = math.inf
        self._work()
        output = self._machine.poll(self._clock.now)
        for message in output.messages:
            self._send(message)
        for address, datagram in output.datagrams:
            self._interface.send(
                frames.udp_frame(self._interface.host, UDP_PORT, address, datagram)
            )
        self._wake(output.deadline)

    def _receive(self, datagram: frames.Datagram) -> None:
        if datagram.protocol == frames.TCP:
            connection = connection_of(datagram.payload)
            if stream := self._streams.get(connection) or self._accept(connection, datagram.source):
                stream.receive(datagram.payload)
        elif self.alive:
            self._machine.on_datagram(datagram.payload, self._clock.now)
        self.wake()

    def _transmit(self, ip: str, segment: bytes) -> None:
        self._interface.send(frames.ip_frame(self._interface.host, ip, frames.TCP, segment))

    def _work(self) -> None:
        pass

    def _accept(self, connection: int, ip: str) -> Stream | None:
        return None

    def _send(self, outgoing: Outgoing) -> None:
        raise NotImplementedError


class SimServer(_Agent[_server.Outgoing]):
    def __init__(
        self,
        clock: Clock,
        interface: Interface,
        options: ServerOptions,
        incarnation: int,
        driver: Driver,
    ) -> None:
        self.machine = Server(options, incarnation, driver, lambda: interface.bytes_received)
        super().__init__(clock, interface, self.machine)

    def _accept(self, connection: int, ip: str) -> Stream | None:
        def on_message(data: bytes) -> None:
            message = pb.ClientMessage.FromString(data)
            self.machine.on_message(connection, ip, message, self._clock.now)

        def on_closed() -> None:
            self.machine.on_closed(connection, self._clock.now)
            self.wake()

        if not self.alive:
            return None
        stream = Stream(self._clock, connection, partial(self._transmit, ip), on_message, on_closed)
        self._streams[connection] = stream
        return stream

    def _send(self, outgoing: _server.Outgoing) -> None:
        connection, message = outgoing
        self._streams[connection].send(message.SerializeToString())


class SimClient(_Agent[pb.ClientMessage]):
    def __init__(
        self,
        clock: Clock,
        interface: Interface,
        options: ClientOptions,
        worker: Worker,
        connection: int,
        driver: Driver,
    ) -> None:
        """`connection` numbers its control stream, and must be new to the network."""
        self.machine = Client(options, UDP_PORT, driver, clock.now)
        super().__init__(clock, interface, self.machine)
        self._worker = worker
        transmit = partial(self._transmit, options.server[0])
        self._stream = Stream(clock, connection, transmit, self._on_message, self._on_closed)
        self._streams[connection] = self._stream

    def _on_message(self, data: bytes) -> None:
        self.machine.on_message(pb.ServerMessage.FromString(data), self._clock.now)

    def _on_closed(self) -> None:
        self.machine.on_closed(self._clock.now)

    def _step(self, due: float) -> None:
        super()._step(due)
        if self.machine.done:
            self.kill()

    def _work(self) -> None:
        if task := self.machine.take_task():
            self.machine.submit(task, attempt(self._worker, task))

    def _send(self, outgoing: pb.ClientMessage) -> None:
        self._stream.send(outgoing.SerializeToString())
