"""A ClientApp whose updates the tests can work out for themselves."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import strategy as flower

from fedswitch.flower import InNetwork, in_network_mod
from tests.flower.threads import FIRST_NODE, ThreadGrid

NODES = [{"partition-id": index} for index in range(3)]
# Only a test that fails waits this long.
PATIENCE = 60


def initial():
    arrays = {
        "kernel": np.random.default_rng(0).normal(size=(40, 30)).astype(np.float32),
        "wide": np.linspace(-1, 1, 7),
        "scale": np.array(0.5, np.float32),
        "empty": np.empty((0, 3), np.float32),
        "batches": np.array(0),
    }
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def trained(model, part):
    """Like PyTorch, it replies in its own dtypes, whatever the server has made of them."""
    rng, arrays = np.random.default_rng(part), {}
    for name, own in initial().items():
        if name not in model:
            continue
        step = part + 1 if name == "batches" else rng.normal(size=own.shape)
        arrays[name] = np.asarray(model[name].numpy() * 0.9 + step).astype(own.dtype)
    return arrays


def make_app(mods=(in_network_mod,), alter=None, keys=("arrays", "num-examples")):
    """`alter(part, round, arrays, metrics)` may change a node's result, raise or wait."""
    app, (model_key, weight_key) = ClientApp(mods=list(mods)), keys

    @app.train()
    def train(message, context):
        part = context.node_id - FIRST_NODE
        arrays = trained(message.content[model_key], part)
        metrics = {weight_key: 10 * (part + 1), "loss": float(part)}
        if alter:
            alter(part, message.content["config"]["server-round"], arrays, metrics)
        record = ArrayRecord({name: Array(array) for name, array in arrays.items()})
        return Message(RecordDict({"own": record, "m": MetricRecord(metrics)}), reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        score = float(message.content[model_key]["kernel"].numpy()[0, context.node_id - FIRST_NODE])
        metrics = MetricRecord({weight_key: 1, "score": score})
        return Message(RecordDict({"m": metrics}), reply_to=message)

    return app


def run(strategy, app, nodes=NODES, rounds=1, timeout=PATIENCE, **options):
    switched = InNetwork(strategy, "127.0.0.1:0", **options)
    return switched.start(ThreadGrid(app, nodes), initial(), rounds, timeout)


def train_only():
    return flower.FedAvg(fraction_evaluate=0.0)


def assert_same(arrays, expected):
    assert list(arrays) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(arrays[name].numpy(), array.numpy(), 0, 2e-5, strict=True)


def assert_mean_of(result, parts):
    updates = [trained(initial(), part)["kernel"] for part in parts]
    weights = [part + 1 for part in parts]
    mean = np.average(updates, axis=0, weights=weights)
    np.testing.assert_allclose(result.arrays["kernel"].numpy(), mean, atol=1e-5)
    loss = result.train_metrics_clientapp[max(result.train_metrics_clientapp)]["loss"]
    assert loss == pytest.approx(np.average(parts, weights=weights))
