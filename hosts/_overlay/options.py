"""What a user may say about an overlay, and how a round is cut up from that."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from fedswitch._errors import InputError
from fedswitch._wire.overlay import ROW_FRAME_BITS
from fedswitch.hosts._overlay.estimate import replica_count
from fedswitch.hosts._overlay.schedule import MAX_ITEMS, best_chunk_count, check_size
from fedswitch.hosts._timeout import MAX_TIMEOUT_SECONDS

# The tag has one byte for it.
MAX_ATTEMPTS = 255


@dataclass(frozen=True)
class LinkSpeed:
    """Eq. (1)'s two constants. The defaults serve until a round has measured them."""

    rate_mbps: float = 100.0
    setup_seconds: float = 0.005


@dataclass(frozen=True)
class OverlayOptions:
    chunks: int | None = None
    replicas: int | None = None
    mse: float | None = None
    """The target for the normalised MSE. Without one, the result is an exact mean."""
    failure_rate: float | None = None
    delay_threshold: float | None = None
    attempts: int = 8

    @classmethod
    def of(cls, **given: Any) -> "OverlayOptions":
        """An option that is None was not given."""
        names = [field.name for field in fields(cls)]
        for name in sorted(given.keys() - names):
            raise InputError(f"the overlay has no option {name!r}, only {', '.join(names)}")
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        counts = {"chunks": MAX_ITEMS, "replicas": MAX_ITEMS, "attempts": MAX_ATTEMPTS}
        for name, most in counts.items():
            self._check(name, Integral, 1, most, f"a whole number from 1 to {most:,}")
        tiny, longest = math.ulp(0), MAX_TIMEOUT_SECONDS
        self._check("mse", Real, tiny, 1e300, "a finite number above 0")
        self._check("failure_rate", Real, 0, math.nextafter(1, 0), "at least 0 and below 1")
        self._check("delay_threshold", Real, 0.001, longest, f"from 0.001 to {longest:g} seconds")
        if self.failure_rate is not None and (self.mse is None or self.replicas):
            raise InputError(
                "--failure-rate chooses the replicas that --mse needs: "
                "give it with --mse and without --replicas"
            )

    def replicas_for(self, nodes: int) -> int:
        if self.mse and self.failure_rate:
            return replica_count(nodes, self.failure_rate, self.mse)
        return int(self.replicas or 1)

    def check_fits(self, nodes: int) -> None:
        check_size(nodes, 1, 1)
        check_size(nodes, self.chunks or 1, self.replicas_for(nodes))

    def shape(self, nodes: int, rows: int, speed: LinkSpeed) -> tuple[int, int]:
        """The chunks and replicas for an update of `rows` packets. A chunk is at least one."""
        replicas = self.replicas_for(nodes)
        seconds = rows * ROW_FRAME_BITS / (speed.rate_mbps * 1e6)
        best = best_chunk_count(nodes, replicas, seconds, speed.setup_seconds, rows)
        chunks = min(int(self.chunks or best), rows)
        check_size(nodes, chunks, replicas)
        return chunks, replicas

    def _check(self, name: str, kind: type, least: float, most: float, wanted: str) -> None:
        value: Any = getattr(self, name)
        if value is not None and not (issubclass(type(value), kind) and least <= value <= most):
            raise InputError(f"--{name.replace('_', '-')} must be {wanted}, not {value!r}")
