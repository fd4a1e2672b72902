"""The server on a real host: gRPC for the control channel, and UDP for the data."""

import asyncio
import ipaddress
import itertools
import math
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from types import TracebackType

import grpc
import psutil

from fedswitch import _loop
from fedswitch._errors import FedswitchError, InputError
from fedswitch._wire import control_pb2 as pb
from fedswitch._wire.drivers import load_driver
from fedswitch._wire.rpc import CONTROL_SERVICE, GRPC_OPTIONS
from fedswitch.hosts._machine import Address
from fedswitch.hosts._pump import Pump, udp_socket
from fedswitch.hosts._round import RoundRequest, RoundResult
from fedswitch.hosts._server import Outgoing, Server, ServerOptions, Stream

_GOODBYE_SECONDS = 5.0


class ServerAgent:
    """A context manager whose `round` blocks until the round has ended."""

    def __init__(self, address: Address, options: ServerOptions, driver: str = "socket") -> None:
        interface = _interface_of(address[0])
        self.address = address
        self._options = options
        self._server = Server(
            options,
            secrets.randbits(64),
            load_driver(driver),
            lambda: psutil.net_io_counters(pernic=True)[interface].bytes_recv,
        )
        self._stream_numbers = itertools.count()
        self._queues: dict[Stream, asyncio.Queue[pb.ServerMessage | None]] = {}
        self._ended = asyncio.Event()
        self._on_upload: Callable[[], None] | None = None

    def __enter__(self) -> "ServerAgent":
        _loop.run(self._start())
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, FedswitchError):
            _loop.run(self._stop(str(error)))
        else:
            _loop.run(self._stop("it was stopped early" if error else ""))

    def round(
        self, request: RoundRequest, on_upload: Callable[[], None] | None = None
    ) -> RoundResult:
        """`on_upload` is called on the event loop when the first chunks are granted."""
        self._on_upload = on_upload
        return _loop.run(self._round(request))

    def leave_out(self, name: str, cause: str) -> None:
        _loop.run(self._leave_out(name, cause))

    async def _leave_out(self, name: str, cause: str) -> None:
        self._server.leave_out(name, cause, self._pump.now())
        self._pump.step()

    async def _start(self) -> None:
        credentials = None
        if self._options.tls:
            key, cert, ca = self._options.tls.of_server()
            credentials = grpc.ssl_server_credentials([(key, cert)], ca, bool(ca))
        sock = udp_socket(self.address)
        self.address = sock.getsockname()
        session = grpc.stream_stream_rpc_method_handler(
            self._session, pb.ClientMessage.FromString, pb.ServerMessage.SerializeToString
        )
        handler = grpc.method_handlers_generic_handler(CONTROL_SERVICE, {"Session": session})
        # A host that went silent loses its session, so that later rounds need not wait for it.
        timeout_ms = math.ceil(1000 * self._options.timeout_seconds)
        pings = [("grpc.keepalive_time_ms", timeout_ms), ("grpc.keepalive_timeout_ms", timeout_ms)]
        self._grpc = grpc.aio.server(handlers=[handler], options=GRPC_OPTIONS + pings)
        target = "{}:{}".format(*self.address)
        try:
            if credentials:
                self._grpc.add_secure_port(target, credentials)
            else:
                self._grpc.add_insecure_port(target)
        except RuntimeError as error:
            sock.close()
            raise InputError(f"cannot listen on {target}: the TCP port is taken") from error
        self._pump = Pump(self._server, sock, self._send, self._after_step)
        await self._grpc.start()
        self._pump.step()

    async def _stop(self, failure: str) -> None:
        self._server.say_goodbye(failure)
        self._pump.step()
        self._pump.close()
        self._ended.set()
        await self._grpc.stop(_GOODBYE_SECONDS)

    async def _round(self, request: RoundRequest) -> RoundResult:
        self._server.start_round(request)
        self._ended.clear()
        self._pump.step()
        await self._ended.wait()
        return self._server.take_result()

    def _after_step(self) -> None:
        if self._on_upload and self._server.is_uploading:
            self._on_upload()
            self._on_upload = None
        if self._server.outcome:
            self._ended.set()

    def _send(self, outgoing: Outgoing) -> None:
        stream, message = outgoing
        if queue := self._queues.get(stream):
            queue.put_nowait(message)

    async def _session(
        self,
        messages: AsyncIterator[pb.ClientMessage],
        context: "grpc.aio.ServicerContext[pb.ClientMessage, pb.ServerMessage]",
    ) -> AsyncIterator[pb.ServerMessage]:
        stream = next(self._stream_numbers)
        queue = self._queues[stream] = asyncio.Queue()
        ip = context.peer().split(":")[1]

        async def read() -> None:
            try:
                async for message in messages:
                    self._server.on_message(stream, ip, message, self._pump.now())
                    self._pump.step()
            finally:
                queue.put_nowait(None)

        reader = asyncio.create_task(read())
        try:
            while (reply := await queue.get()) is not None:
                yield reply
                if reply.HasField("goodbye"):
                    break
        finally:
            reader.cancel()
            del self._queues[stream]
            self._server.on_closed(stream, self._pump.now())
            self._pump.step()


def _interface_of(ip: str) -> str:
    """The interface whose received bytes are the server's link."""
    owned = "127.0.0.1" if ipaddress.IPv4Address(ip).is_loopback else ip
    for name, addresses in psutil.net_if_addrs().items():
        if any(entry.family == socket.AF_INET and entry.address == owned for entry in addresses):
            return name
    raise InputError(f"cannot listen on {ip}: give the address of one of this host's interfaces")
