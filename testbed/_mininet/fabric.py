"""The whole testbed on Mininet: network, controller, server and clients."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from fedswitch._errors import FabricError, RoundError
from fedswitch._wire.sizes import UDP_PORT
from fedswitch.controller._entries import Job
from fedswitch.controller._p4runtime import Switches
from fedswitch.controller._pipeline import load_pipeline
from fedswitch.controller._plan import Plan
from fedswitch.controller._reconfigure import reconfigure
from fedswitch.controller._remote import RemoteSwitches
from fedswitch.hosts._client import ClientOptions
from fedswitch.hosts._round import RoundRequest, RoundResult, Worker
from fedswitch.hosts._server import ServerOptions
from fedswitch.testbed._mininet import agents
from fedswitch.testbed._mininet.network import LiveNetwork, live_network
from fedswitch.testbed._mininet.processes import Child
from fedswitch.testbed._options import FabricOptions
from fedswitch.topologies._network import Network


@dataclass(frozen=True)
class MininetFabric:
    options: FabricOptions
    live: LiveNetwork
    switches: RemoteSwitches
    server: Child
    clients: Mapping[str, Child]

    def round(
        self, request: RoundRequest, during_upload: Callable[[], None] | None = None
    ) -> RoundResult:
        try:
            self.server.pipe.send(request)
        except OSError as error:
            raise FabricError("the server's process has ended") from error
        while (result := self._next_answer()) is None:
            if during_upload:
                during_upload()
        return result

    def is_uploading(self) -> bool:
        return not self.server.pipe.poll()

    def set_links(self, delays_ms: Sequence[float], down: Collection[int]) -> None:
        assert self.options.changing_links, "only the delay line can change a link"
        assert self.live.line
        self.live.line.pipe.send(
            [math.inf if index in down else ms / 1000 for index, ms in enumerate(delays_ms)]
        )
        self.live.line.receive()

    def _next_answer(self) -> RoundResult | None:
        # The server has deadlines of its own. Should it freeze, the clients' run out.
        attended_at = time.monotonic()
        while not self.server.pipe.poll(1):
            if any(client.process.is_alive() for client in self.clients.values()):
                attended_at = time.monotonic()
            elif time.monotonic() > attended_at + 2 * self.options.timeout_seconds:
                raise FabricError("the server's process does not respond")
        try:
            answer: RoundResult | None = self.server.receive()
        except RoundError as error:
            deaths = [switch.cause_of_death() for switch in self.live.switches.values()]
            raise RoundError("; ".join(filter(None, [str(error), *deaths]))) from None
        return answer


@contextmanager
def programmed_network(
    network: Network, plan: Plan, options: FabricOptions
) -> Iterator[tuple[LiveNetwork, RemoteSwitches]]:
    pipeline = load_pipeline(options.pipeline)
    with (
        live_network(network, options) as live,
        RemoteSwitches(Switches(live.addresses, pipeline)) as switches,
    ):
        reconfigure(switches, network, plan, [Job.of_all(network)])
        yield live, switches


@contextmanager
def start(
    network: Network, plan: Plan, workers: Mapping[str, Worker], options: FabricOptions
) -> Iterator[MininetFabric]:
    with ExitStack() as stack:
        live, switches = stack.enter_context(programmed_network(network, plan, options))
        address = (network.hosts[network.server].ip, UDP_PORT)
        serving = ServerOptions(multicast=True, timeout_seconds=options.timeout_seconds)
        namespace = live.nodes[network.server].pid
        server = Child("the server", agents.serve, namespace, address, serving, options.driver)
        stack.callback(server.stop)
        server.receive()

        clients = {}
        for index, name in enumerate(network.clients):
            if name in workers:
                joining = ClientOptions(name, index, address, options.timeout_seconds)
                arguments = (live.nodes[name].pid, joining, workers[name], options.driver)
                clients[name] = Child(f"client {name}", agents.take_part, *arguments)
                stack.callback(clients[name].stop)
        yield MininetFabric(options, live, switches, server, clients)
