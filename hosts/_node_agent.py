"""Runs a machine that needs only a UDP port, on a real host."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from fedswitch import _loop
from fedswitch.hosts._machine import Address, Machine, Node
from fedswitch.hosts._pump import Pump, udp_socket


@contextmanager
def running(address: Address, node: Node) -> Iterator[Machine[None]]:
    """It runs on the event loop's thread until the block ends."""

    async def start() -> tuple[Machine[None], Pump[None]]:
        machine = node(asyncio.get_running_loop().time())
        pump = Pump(machine, udp_socket(address), lambda _: None, lambda: None)
        pump.step()
        return machine, pump

    async def stop() -> None:
        pump.close()

    machine, pump = _loop.run(start())
    try:
        yield machine
    finally:
        _loop.run(stop())
