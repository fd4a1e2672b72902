"""Sessions with switches over P4Runtime."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

import finsy
import grpc

from fedswitch._errors import FabricError
from fedswitch.controller._entries import Entry
from fedswitch.controller._pipeline import Pipeline

Result = TypeVar("Result")

# finsy warns of what we don't use, such as gNMI, and its errors reach us as exceptions.
logging.getLogger("finsy").addHandler(logging.NullHandler())

DEVICE_ID = 1
_CALL_SECONDS = 60.0
# Switches worked on at once, so that a deadline measures one switch and not the queue.
_CONCURRENCY = 8
# Keeps a request well under gRPC's limit of 4 MiB.
_BATCH_ENTRIES = 1000


class Switches:
    """Every call has a deadline, and its error names the switch."""

    def __init__(self, addresses: Mapping[str, str], pipeline: Pipeline) -> None:
        options = finsy.SwitchOptions(
            p4info=pipeline.p4info_path, p4blob=pipeline.json_path, device_id=DEVICE_ID
        )
        self._switches = {
            name: finsy.Switch(name, address, options) for name, address in addresses.items()
        }
        self._open = contextlib.AsyncExitStack()

    async def connect(self) -> None:
        """Become each switch's primary controller, and load the pipeline where it differs."""
        await self._on_each("load the pipeline", self._open.enter_async_context)

    async def close(self) -> None:
        await self._open.aclose()

    async def insert(self, entries: Mapping[str, Sequence[Entry]]) -> None:
        async def write(switch: finsy.Switch) -> None:
            own = entries.get(switch.name, ())
            for start in range(0, len(own), _BATCH_ENTRIES):
                await switch.insert(own[start : start + _BATCH_ENTRIES])

        await self._on_each("take its table entries", write)

    async def counters(self) -> dict[str, dict[str, int]]:
        """Each switch's packet counters by name. An array's cells are added up."""

        async def read(switch: finsy.Switch) -> dict[str, int]:
            totals = {counter.alias: 0 for counter in switch.p4info.counters}
            wanted = [finsy.P4CounterEntry(name) for name in totals]
            # finsy's overloads declare this generator as a coroutine.
            async for cell in switch.read(wanted):  # type: ignore[attr-defined]
                totals[cell.counter_id] += cell.packet_count
            return totals

        return await self._on_each("report its counters", read)

    async def _on_each(
        self, purpose: str, call: Callable[[finsy.Switch], Awaitable[Result]]
    ) -> dict[str, Result]:
        turns = asyncio.Semaphore(_CONCURRENCY)

        async def guarded(switch: finsy.Switch) -> Result:
            failed = f"switch {switch.name} did not {purpose}"
            try:
                async with turns:
                    return await asyncio.wait_for(call(switch), _CALL_SECONDS)
            except asyncio.TimeoutError:
                raise FabricError(f"{failed} within {_CALL_SECONDS:g} s") from None
            except (finsy.P4ClientError, grpc.RpcError, ValueError) as error:
                raise FabricError(f"{failed}: {error}") from error

        calls = map(guarded, self._switches.values())
        results = await asyncio.gather(*calls, return_exceptions=True)
        answers = {}
        for name, result in zip(self._switches, results, strict=True):
            if isinstance(result, BaseException):
                raise result
            answers[name] = result
        return answers
