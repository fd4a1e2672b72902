"""Calls to the controller daemon."""

import json
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from fedswitch._errors import FabricError, InputError
from fedswitch._wire import controller_pb2 as pb
from fedswitch._wire.rpc import CONTROLLER_SERVICE, GRPC_OPTIONS

Reply = TypeVar("Reply", bound=Message)


class ControllerStub:
    """Each call raises FabricError if the controller does not answer in time."""

    def __init__(self, address: str, timeout_seconds: float) -> None:
        self._address = address
        self._timeout_seconds = timeout_seconds
        self._channel = grpc.insecure_channel(address, GRPC_OPTIONS)

    def close(self) -> None:
        self._channel.close()

    def next_round(self, roster: pb.Roster, *, patient: bool) -> pb.Assignment:
        """`patient` waits for a controller that is not up yet."""
        return self._call("NextRound", roster, pb.Assignment, patient)

    def end_job(self, job: int) -> None:
        self._call("EndJob", pb.Roster(job=job), pb.Assignment)

    def status(self) -> dict[str, Any]:
        report = self._call("Status", pb.StatusRequest(), pb.StatusReport)
        record: dict[str, Any] = json.loads(report.json)
        return record

    def _call(
        self, method: str, request: Message, kind: type[Reply], patient: bool = False
    ) -> Reply:
        call: grpc.UnaryUnaryMultiCallable[Message, Reply] = self._channel.unary_unary(
            f"/{CONTROLLER_SERVICE}/{method}", type(request).SerializeToString, kind.FromString
        )
        try:
            return call(request, timeout=self._timeout_seconds, wait_for_ready=patient)
        except grpc.RpcError as error:
            where = f"the controller at {self._address}"
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise InputError(f"{where} refused: {error.details()}") from None
            raise FabricError(f"{where} did not answer: {error.details()}") from None
