"""What a round gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedswitch._api.structure import Structure
from fedswitch.hosts._round import RoundResult


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    mean: Any
    """The weighted mean, with the names, shapes and dtypes of an update."""
    error_bound: float
    """The largest absolute error of any value, before it is rounded to its dtype."""
    contributors: int
    """The fewest clients in any part of the mean. Each part is the mean of its own clients."""
    left_out: Mapping[int, str]
    """The index of each client that the round went on without, and the cause."""
    upload_seconds: float
    server_link_bytes: int
    mode: str
    details: Mapping[str, Any]
    """What else the mode reports."""


def result_of(outcome: RoundResult, structure: Structure, names: Sequence[str]) -> Result:
    return Result(
        mean=structure.unflatten(outcome.mean),
        error_bound=outcome.error_bound,
        contributors=outcome.contributors,
        left_out={names.index(name): cause for name, cause in outcome.left_out.items()},
        upload_seconds=outcome.upload_seconds,
        server_link_bytes=outcome.server_link_bytes,
        mode=outcome.mode,
        details=outcome.details,
    )
