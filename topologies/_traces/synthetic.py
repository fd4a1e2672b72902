"""A seeded stand-in for measurements, with the features of real ones: jitter, shifts and spikes."""

import numpy as np

from fedswitch.topologies._network import Network
from fedswitch.topologies._traces.conditions import MAX_DELAY_MS, Conditions, Trace

_LEVEL_SLOTS = 20
_LEVEL_SIGMA = 0.4
_JITTER_SIGMA = 0.1
_SPIKE_PROBABILITY = 0.02
_SPIKE_FACTOR = 4.0


def generate(network: Network, seed: int) -> Trace:
    """Each slot is drawn from the seed and its own number, so slots can be read in any order."""
    own = np.array(Conditions.of(network).delays_ms)
    phases = np.random.default_rng([seed, 0]).integers(_LEVEL_SLOTS, size=len(own))

    def at(slot: int) -> Conditions:
        period, phase = divmod(slot, _LEVEL_SLOTS)
        before, after = (
            np.random.default_rng([seed, 1, number]).lognormal(0, _LEVEL_SIGMA, len(own))
            for number in (period, period + 1)
        )
        rng = np.random.default_rng([seed, 2, slot])
        factors = np.where(phase > phases, after, before)
        factors *= rng.lognormal(0, _JITTER_SIGMA, len(own))
        factors[rng.random(len(own)) < _SPIKE_PROBABILITY] *= _SPIKE_FACTOR
        delays = np.minimum(own * factors, MAX_DELAY_MS)
        return Conditions(tuple(delays.tolist()), compute_cost=rng.lognormal(0, _JITTER_SIGMA))

    return Trace(f"synthetic (seed {seed})", True, at)
