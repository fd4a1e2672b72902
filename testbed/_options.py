"""How a testbed is run."""

from dataclasses import dataclass, field
from pathlib import Path

from fedswitch.hosts._timeout import DEFAULT_TIMEOUT_SECONDS
from fedswitch.testbed._faults import Faults


@dataclass(frozen=True)
class FabricOptions:
    fabric: str | None = None
    switch: str | None = None
    """With None for either, the best that this machine can run."""
    pipeline: Path | None = None
    faults: Faults = field(default_factory=Faults)
    driver: str = "socket"
    seed: int = 0
    changing_links: bool = False
    """Whether `set_links` will be called."""
    pcap: Path | None = None
    agents: bool = True
    """Whether the server and clients start with the fabric."""
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
