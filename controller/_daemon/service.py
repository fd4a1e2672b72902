"""The daemon's gRPC service."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc

from fedswitch._errors import FabricError, InputError
from fedswitch._wire import controller_pb2 as pb
from fedswitch._wire.rpc import CONTROLLER_SERVICE, GRPC_OPTIONS
from fedswitch.controller._daemon.jobs import MAX_JOBS
from fedswitch.controller._daemon.slots import Daemon

# A server that waits for a round hears this often that the controller is alive.
_WAIT_SECONDS = 2.0


@contextmanager
def serving(daemon: Daemon, addresses: Sequence[str]) -> Iterator[list[str]]:
    """Listens at once, so that a taken address is refused before any switch is touched.

    Yields the addresses, with the port filled in where it was 0.
    """

    def next_round(roster: pb.Roster, context: grpc.ServicerContext) -> pb.Assignment:
        try:
            return daemon.next_round(roster, _WAIT_SECONDS)
        except InputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except FabricError as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

    def end_job(roster: pb.Roster, context: grpc.ServicerContext) -> pb.Assignment:
        daemon.end_job(roster.job)
        return pb.Assignment()

    def status(request: pb.StatusRequest, context: grpc.ServicerContext) -> pb.StatusReport:
        if not daemon.record:
            context.abort(grpc.StatusCode.UNAVAILABLE, "it has not finished its first slot")
        return pb.StatusReport(json=json.dumps(daemon.record))

    unary = grpc.unary_unary_rpc_method_handler
    methods: dict[str, Any] = {
        "NextRound": unary(next_round, pb.Roster.FromString, pb.Assignment.SerializeToString),
        "EndJob": unary(end_job, pb.Roster.FromString, pb.Assignment.SerializeToString),
        "Status": unary(status, pb.StatusRequest.FromString, pb.StatusReport.SerializeToString),
    }
    handler = grpc.method_handlers_generic_handler(CONTROLLER_SERVICE, methods)
    server = grpc.server(ThreadPoolExecutor(2 * MAX_JOBS), [handler], options=GRPC_OPTIONS)
    bound = []
    for address in addresses:
        try:
            port = server.add_insecure_port(address)
        except RuntimeError as error:
            raise InputError(f"cannot listen on {address}: is a controller running?") from error
        bound.append(f"{address[:-2]}:{port}" if address.endswith(":0") else address)
    server.start()
    try:
        yield bound
    finally:
        server.stop(None)
