"""The shape of a protocol state machine. A fabric supplies the sockets and the clock.

Events go in with the time, through each machine's `on_` methods. After any of them, and at the
latest at the last deadline, the fabric calls `poll` and sends what comes out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

Address = tuple[str, int]
Outgoing = TypeVar("Outgoing")


@dataclass
class Output(Generic[Outgoing]):
    datagrams: list[tuple[Address, bytes]] = field(default_factory=list)
    messages: list[Outgoing] = field(default_factory=list)
    """For the control channel, which must deliver them reliably and in order."""
    deadline: float = math.inf


class Machine(Protocol[Outgoing]):
    def on_datagram(self, datagram: bytes, source: Address, now: float) -> None: ...

    def poll(self, now: float) -> Output[Outgoing]: ...


# Makes a machine without a control channel, given the time. It must survive pickling.
Node = Callable[[float], Machine[None]]
