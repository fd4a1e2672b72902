"""What a user may say about a network beyond its file."""

from dataclasses import dataclass

DEFAULT_CLIENTS = 16


@dataclass(frozen=True)
class NetworkOptions:
    clients: int | None = None
    """How many clients to attach to a network that has none."""
    clients_at: tuple[str, ...] = ()
    """The switches that take those clients, in turn."""
    server: str | None = None
    """The host that is the server, or the switch that the server is attached to."""
    rate_mbps: float | None = None
    """The rate of links that state none."""
    not_programmable: tuple[str, ...] = ()
