"""The client on a real host: gRPC for the control channel, and UDP for the data."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable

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

log = logging.getLogger(__name__)


def run_client(options: ClientOptions, worker: Worker, driver: str = "socket") -> int:
    """Answer the server's tasks with `worker` until the job ends. Returns how many there were."""
    tasks = 0
    with contextlib.closing(ClientAgent(options, driver)) as agent:
        while task := agent.next_task():
            tasks += 1
            answer = attempt(worker, task)
            if isinstance(answer, Update) and answer.work_seconds:
                agent.pause(task, answer.work_seconds)
            agent.submit(task, answer)
    return tasks


class ClientAgent:
    """Its methods block. The session stays served between calls."""

    def __init__(self, options: ClientOptions, driver: str = "socket") -> None:
        self._options, self._driver = options, driver
        self._connection = _loop.run(_Connection.open(options, driver))

    def next_task(self) -> Task | None:
        """None when the job has ended. A server that went away has one timeout to come back."""
        while not (task := _loop.run(self._connection.next_task())):
            client = self._connection.client
            if not client.lost_server:
                if client.error:
                    raise client.error
                return None
            log.warning("%s; joining again", client.error)
            self.close()
            self._connection = _loop.run(_Connection.open(self._options, self._driver))
        return task

    def submit(self, task: Task, answer: Update | Exception) -> None:
        _loop.run(self._connection.submit(task, answer))

    def pause(self, task: Task, seconds: float) -> None:
        """Wait that long, or until the task's round has ended."""
        ended = self._connection.until(lambda: not self._connection.client.is_running(task))
        with contextlib.suppress(asyncio.TimeoutError):
            _loop.run(asyncio.wait_for(ended, seconds))

    def wait_until_held(self, task: Task, *, quietly: bool = False) -> bool:
        """Until the task's round has ended. Returns whether its result has the whole update."""
        client = self._connection.client
        _loop.run(self._connection.until(lambda: not client.is_running(task)))
        failure = client.failure_in(task)
        if failure and not quietly:
            log.warning("%s", failure)
        return not failure

    def close(self) -> None:
        _loop.run(self._connection.close())


class _Connection:
    """Lives on the event loop."""

    @classmethod
    async def open(cls, options: ClientOptions, driver: str) -> "_Connection":
        return cls(options, driver)

    def __init__(self, options: ClientOptions, driver: str) -> None:
        target = "{}:{}".format(*options.server)
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            try:
                probe.connect(options.server)
            except OSError as error:
                raise RoundError(f"cannot reach the server at {target}: {error}") from error
            self._ip: str = probe.getsockname()[0]
        if options.tls:
            credentials = grpc.ssl_channel_credentials(*options.tls.of_client())
            self._channel = grpc.aio.secure_channel(f"ipv4:{target}", credentials, GRPC_OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(f"ipv4:{target}", GRPC_OPTIONS)
        self._outgoing: asyncio.Queue[pb.ClientMessage] = asyncio.Queue()
        self._awaited: tuple[Callable[[], bool], asyncio.Event] | None = None
        self._group: str | None = None
        sock = udp_socket((self._ip, 0))
        now = asyncio.get_running_loop().time()
        self.client = Client(options, sock.getsockname()[1], load_driver(driver), now)
        self._pump = Pump(self.client, sock, self._outgoing.put_nowait, self._after_step)
        self._session = asyncio.create_task(self._run_session())
        self._pump.step()

    async def next_task(self) -> Task | None:
        await self.until(lambda: self.client.has_task or self.client.done)
        return self.client.take_task()

    async def until(self, condition: Callable[[], bool]) -> None:
        """The client's own deadline ends every wait, by making it done."""
        while not condition():
            self._awaited = (condition, asyncio.Event())
            await self._awaited[1].wait()
        self._awaited = None

    async def submit(self, task: Task, answer: Update | Exception) -> None:
        self.client.submit(task, answer, self._pump.now())
        self._pump.step()

    async def close(self) -> None:
        # Ends the wait of another thread.
        self.client.leave()
        self._pump.step()
        self._pump.close()
        self._session.cancel()
        await self._channel.close()

    def _after_step(self) -> None:
        if self.client.group and not self._group:
            self._group = self.client.group
            self._pump.listen(udp_socket((self._group, UDP_PORT), group_via=self._ip))
        if self._awaited and self._awaited[0]():
            self._awaited[1].set()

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
                    self.client.on_message(message, self._pump.now())
                    self._pump.step()
        finally:
            writer.cancel()
            self.client.on_closed(self._pump.now())
            self._pump.step()
