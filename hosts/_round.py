"""What goes into a round and what comes out, on every fabric."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class RoundRequest:
    """The server's order for one round."""

    clients: Sequence[str]
    tensor_sizes: Sequence[int]
    """An update is these tensors, flattened and joined. No scale is shared between two."""
    model: bytes = b""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold, passed to each client's worker."""
    quorum: int | None = None
    """The fewest clients that the round may go on with. None asks for all of them."""
    seats: Mapping[str, int] | None = None
    """Each client's bit in the contributor set. None uses the index that it joined with."""


@dataclass(frozen=True)
class Task:
    """What a chosen client is given."""

    round: int
    model: bytes
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Update:
    """What a chosen client answers with."""

    values: NDArray[Any]
    """One dimension of real numbers."""
    weight: float = 1.0


@dataclass(frozen=True)
class RoundResult:
    mean: NDArray[np.float64]
    """The weighted mean. Each chunk is divided by the weight of its own contributors."""
    error_bound: float
    """The largest absolute error that any value of `mean` can have."""
    sums: NDArray[np.uint32]
    """The biased integer sums as the server received them, one row a chunk."""
    chunk_contributors: Sequence[frozenset[str]]
    download_seconds: float
    upload_seconds: float
    server_link_bytes: int
    repairs: int
    """How many repair requests the upload needed."""

    @property
    def contributors(self) -> int:
        """The fewest clients in any chunk."""
        return min(map(len, self.chunk_contributors))


Worker = Callable[[Task], Update]
RunRound = Callable[[RoundRequest], RoundResult]


def attempt(worker: Worker, task: Task) -> Update | Exception:
    """A worker's error ends its part in the round and goes to the server. The client stays."""
    try:
        return worker(task)
    except Exception as error:
        return error
