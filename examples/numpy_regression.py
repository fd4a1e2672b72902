"""Federated least squares in NumPy, averaged by the switches of a testbed.

python examples/numpy_regression.py [sim|mininet]
"""

import sys

import numpy as np

import fedswitch

rng = np.random.default_rng(0)
true_weights, true_bias = rng.normal(size=500), 3.0


def make_data(samples):
    inputs = rng.normal(size=(samples, len(true_weights)))
    return inputs, inputs @ true_weights + true_bias + rng.normal(0, 0.1, samples)


def train(model, inputs, targets):
    weights, bias = model["weights"], model["bias"]
    for _ in range(5):
        errors = inputs @ weights + bias - targets
        weights = weights - 0.2 * inputs.T @ errors / len(errors)
        bias = bias - 0.2 * errors.mean()
    return {"weights": weights, "bias": bias}


model = {"weights": np.zeros_like(true_weights), "bias": 0.0}
with fedswitch.Testbed("diamond", fabric=sys.argv[1] if sys.argv[1:] else None) as testbed:
    print(f"{len(testbed.clients)} clients, {testbed.switch} switches on {testbed.fabric}")
    counts = rng.integers(500, 1000, len(testbed.clients))
    shards = [make_data(count) for count in counts]
    for number in range(1, 13):
        result = testbed.aggregate([train(model, *shard) for shard in shards], weights=counts)
        model = result.mean
        error = np.abs(model["weights"] - true_weights).max()
        print(f"round {number}: {result.server_link_bytes:,} bytes in, largest error {error:.4f}")
