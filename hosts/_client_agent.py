"""The client on a real host: gRPC for the control channel, and UDP for the data."""

import asyncio
import contextlib
import socket

import grpc

from fedswitch import _loop
from fedswitch._errors import RoundError
from fedswitch._wire import control_pb2 as pb
from fedswitch._wire.drivers import load_driver
from fedswitch._wire.rpc import CONTROL_SERVICE, GRPC_OPTIONS
from fedswitch._wire.sizes import UDP_PORT
from fedswitch.hosts._client import Client, ClientOptions
from fedswitch.hosts._pump import Pump, udp_socket
from fedswitch.hosts._round import Task, Update, Worker, attempt


def run_client(options: ClientOptions, worker: Worker, driver: str = "socket") -> int:
    """Answer the server's tasks with `worker` until the job ends. Returns how many there were."""
    agent = _ClientAgent(options, driver)
    tasks = 0
    _loop.run(agent.start())
    try:
        while task := _loop.run(agent.next_task()):
            tasks += 1
            _loop.run(agent.answer(task, attempt(worker, task)))
    finally:
        _loop.run(agent.stop())
    return tasks


class _ClientAgent:
    def __init__(self, options: ClientOptions, driver: str) -> None:
        self._options = options
        self._driver = load_driver(driver)
        self._outgoing: asyncio.Queue[pb.ClientMessage] = asyncio.Queue()
        self._changed = asyncio.Event()
        self._task: Task | None = None
        self._group: str | None = None

    async def start(self) -> None:
        target = "{}:{}".format(*self._options.server)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            try:
                probe.connect(self._options.server)
            except OSError as error:
                raise RoundError(f"cannot reach the server at {target}: {error}") from error
            self._ip: str = probe.getsockname()[0]
        sock = udp_socket((self._ip, 0))
        now = asyncio.get_running_loop().time()
        self._client = Client(self._options, sock.getsockname()[1], self._driver, now)
        self._pump = Pump(self._client, sock, self._outgoing.put_nowait, self._after_step)
        self._channel = grpc.aio.insecure_channel(f"ipv4:{target}", GRPC_OPTIONS)
        self._session = asyncio.create_task(self._run_session())
        self._pump.step()

    async def next_task(self) -> Task | None:
        while not self._client.done:
            task, self._task = self._task, None
            if task:
                return task
            self._changed.clear()
            await self._changed.wait()
        if self._client.error:
            raise self._client.error
        return None

    async def answer(self, task: Task, answer: Update | Exception) -> None:
        self._client.submit(task, answer)
        self._pump.step()

    async def stop(self) -> None:
        self._pump.close()
        self._session.cancel()
        await self._channel.close()

    def _after_step(self) -> None:
        if self._client.group and not self._group:
            self._group = self._client.group
            self._pump.listen(udp_socket((self._group, UDP_PORT), group_via=self._ip))
        self._task = self._client.take_task() or self._task
        if self._task or self._client.done:
            self._changed.set()

    async def _run_session(self) -> None:
        call = self._channel.stream_stream(
            f"/{CONTROL_SERVICE}/Session",
            pb.ClientMessage.SerializeToString,
            pb.ServerMessage.FromString,
        )(wait_for_ready=True)

        async def write() -> None:
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
                while True:
                    await call.write(await self._outgoing.get())

        writer = asyncio.create_task(write())
        try:
            with contextlib.suppress(grpc.RpcError):
                async for message in call:
                    self._client.on_message(message, self._pump.now())
                    self._pump.step()
        finally:
            writer.cancel()
            self._client.on_closed(self._pump.now())
            self._pump.step()
