"""How long a step takes, from each worker's compute time and its round trip from the pivot."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Seconds = NDArray[np.float64]

# Sums of the same terms in another order must not fall on both sides of a threshold.
ROUNDING = 1 + 1e-12


def equilibrium_time(gradients: float, compute: Seconds, distances: Seconds) -> float:
    """t*(s, h, τ), Definition 2 of Tyurin and Richtárik's poster."""
    ready = np.maximum(compute, distances)
    order = np.argsort(ready)
    return float(np.maximum(ready[order], gradients / np.cumsum(1 / compute[order])).min())


def worth_using(gradients: float, compute: Seconds, distances: Seconds) -> NDArray[np.bool_]:
    """The workers that t* counts on. It would be no larger without the others."""
    limit = equilibrium_time(gradients, compute, distances) * ROUNDING
    return np.less_equal(np.maximum(compute, distances), limit)


def fragile_step(gradients: int, compute: Seconds, round_trips: Seconds) -> float:
    """When the pivot has that many gradients, if none waits for a busy link.

    t* takes the larger of travel and compute time. A real step needs their sum.
    """
    return _earliest(
        lambda time: _delivered(time, compute, round_trips).sum() >= gradients,
        float((round_trips + (gradients + 1) * compute).min()),
    )


def amelie_step(
    gradients: int, compute: Seconds, round_trips: Seconds, weights: NDArray[np.float64]
) -> float:
    """When the pivot hears that b is small enough, and one more round trip for the sum.

    Each of the two round trips carries a vector one way and a few bytes the other.
    """

    def enough(time: float) -> bool:
        counts = _delivered(time, compute, round_trips)
        return bool(counts.all()) and is_precise(
            float((weights**2 / counts).sum()), float(weights.sum()), gradients
        )

    latest = float((round_trips + (gradients + 1) * compute).max())
    return _earliest(enough, latest) + float(round_trips.max())


def minibatch_step(compute: Seconds, round_trips: Seconds) -> float:
    return float((compute + round_trips).max())


def is_precise(variance: float, weight: float, gradients: int) -> bool:
    """Amelie's b ≤ n²/S: the weighted mean varies no more than a mean of S gradients."""
    return variance * gradients <= weight**2 * ROUNDING


def _delivered(time: float, compute: Seconds, round_trips: Seconds) -> NDArray[np.float64]:
    return np.floor(np.maximum(time - round_trips, 0) / compute)


def _earliest(holds: Callable[[float], object], latest: float) -> float:
    low, high = 0.0, latest
    while high > low * ROUNDING:
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return float(f"{high:.10g}")
