"""The strategy and the mod on loopback, against plain Flower and means worked out here."""

import threading

import numpy as np
import pytest

pytest.importorskip("flwr", reason="Flower is not installed: pip install 'fedswitch[flower]'")

from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import fixedclipping_mod
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.serverapp import strategy as flower

from fedswitch import InputError
from fedswitch.flower import InNetwork, in_network_mod
from tests.flower.threads import FIRST_NODE, ThreadGrid

NODES = [{"partition-id": index} for index in range(3)]
# Only a test that fails waits this long.
PATIENCE = 60


@pytest.fixture(autouse=True)
def _poll_often(monkeypatch):
    for module in ("replies", "exchange"):
        monkeypatch.setattr(f"fedswitch._flower.{module}.POLL_SECONDS", 0.02)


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


@pytest.mark.parametrize(
    "make",
    [
        flower.FedAvg,
        lambda: flower.FedProx(proximal_mu=0.1),
        lambda: flower.FedAvgM(server_momentum=0.9),
        flower.FedAdam,
        flower.FedAdagrad,
        flower.FedYogi,
    ],
)
def test_models_and_metrics_are_those_of_plain_flower(make):
    expected = make().start(ThreadGrid(make_app(mods=()), NODES), initial(), 3)
    result = run(make(), make_app(), rounds=3)
    assert_same(result.arrays, expected.arrays)
    for number in (1, 2, 3):
        for kind in ("train_metrics_clientapp", "evaluate_metrics_clientapp"):
            metrics = dict(getattr(result, kind)[number])
            assert metrics == pytest.approx(dict(getattr(expected, kind)[number]), abs=2e-5)


def test_flower_carries_no_arrays_and_asks_each_node_once():
    grid = ThreadGrid(make_app(), NODES)
    result = InNetwork(flower.FedAvg(), "127.0.0.1:0").start(
        grid,
        initial_arrays=initial(),
        num_rounds=2,
        evaluate_fn=lambda number, arrays: MetricRecord({"n": float(arrays["batches"].numpy())}),
    )
    assert not any(message.content.array_records for message in grid.carried)
    assert len(grid.carried) == 2 * len(NODES) * (1 + 2 * 2)
    assert result.evaluate_metrics_serverapp[1]["n"] == pytest.approx((1 + 4 + 9) / 6)


def test_the_mod_leaves_plain_flower_alone():
    assert_mean_of(train_only().start(ThreadGrid(make_app(), [{}] * 3), initial(), 1), [0, 1, 2])


def test_a_strategy_may_name_its_keys():
    strategy = flower.FedAvg(arrayrecord_key="net", weighted_by_key="rows")
    assert_mean_of(run(strategy, make_app(keys=("net", "rows"))), [0, 1, 2])


def test_only_the_sampled_nodes_are_waited_for():
    parts = []
    app = make_app(alter=lambda part, *_: parts.append(part))
    nodes = [{"fedswitch-index": 1000 - index, "partition-id": 0} for index in range(6)]
    result = run(flower.FedAvg(fraction_train=0.5, fraction_evaluate=0.0), app, nodes)
    assert len(parts) == 3
    assert_mean_of(result, parts)


def test_clipping_at_the_nodes_works_as_in_plain_flower():
    def make():
        return flower.DifferentialPrivacyClientSideFixedClipping(train_only(), 0.0, 5.0, 3)

    # Flower's clipping scales in place, which neither integers nor scalars allow.
    model = initial()
    del model["batches"], model["scale"]
    expected = make().start(ThreadGrid(make_app([fixedclipping_mod]), NODES), model, 1)
    grid = ThreadGrid(make_app([in_network_mod, fixedclipping_mod]), NODES)
    result = InNetwork(make(), "127.0.0.1:0").start(grid, model, 1)
    assert_same(result.arrays, expected.arrays)


def crash(arrays, metrics):
    raise ValueError("out of memory")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (crash, "out of memory"),
        (lambda arrays, _: arrays.update(wide=np.full(7, np.nan)), "'wide' holds nan"),
        (lambda arrays, _: arrays.update(wide=np.zeros(8)), "'wide' has shape (8,), not (7,)"),
        (lambda arrays, _: arrays.pop("scale"), "'scale' is in only one of"),
        (lambda _, metrics: metrics.pop("num-examples"), "the number 'num-examples'"),
        (lambda _, metrics: metrics.update({"num-examples": -1}), "a weight must be"),
        (lambda _, metrics: metrics.update({"num-examples": 0}), "3 results and 0 failures"),
    ],
)
def test_the_round_goes_on_without_a_node(fault, words, caplog):
    app = make_app(alter=lambda part, _, arrays, metrics: part == 1 and fault(arrays, metrics))
    assert_mean_of(run(train_only(), app), [0, 2])
    assert words in caplog.text


def test_the_run_goes_on_when_every_node_fails(caplog):
    app = make_app(alter=lambda _, number, *result: number == 1 and crash(*result))
    result = run(train_only(), app, rounds=2)
    assert list(result.train_metrics_clientapp) == [2]
    assert_mean_of(result, [0, 1, 2])
    assert caplog.text.count("out of memory") == 3


def test_a_node_that_fails_before_it_joins_is_not_waited_for():
    def breaks(message, context, call_next):
        if context.node_id == FIRST_NODE and message.content["fedswitch"]:
            raise ImportError("no torch")
        return call_next(message, context)

    # Waiting for the deadline would outlast pytest's own limit.
    result = run(flower.FedAvg(), make_app([breaks, in_network_mod]), timeout=3600, rounds=1)
    assert_mean_of(result, [1, 2])
    assert 1 in result.evaluate_metrics_clientapp


def test_a_slow_node_is_waited_for_past_the_timeout_of_fedswitch():
    app = make_app(alter=lambda part, *_: part == 2 and threading.Event().wait(6))
    switched = InNetwork(train_only(), "127.0.0.1:0", timeout=5)
    assert_mean_of(switched.start(ThreadGrid(app, NODES), initial(), 1), [0, 1, 2])


@pytest.mark.parametrize("late", ["to start", "to finish"])
def test_a_late_node_misses_one_round_and_takes_part_in_the_next(late):
    second_round = threading.Event()

    def hold(part, number):
        if number == 2:
            second_round.set()
        elif part == 0:
            second_round.wait(PATIENCE)

    def starts_late(message, context, call_next):
        if late == "to start" and "config" in message.content:
            hold(context.node_id - FIRST_NODE, message.content["config"]["server-round"])
        return call_next(message, context)

    def evaluate(number, arrays):
        models.append(arrays)

    models = []
    app = make_app([starts_late, in_network_mod], lambda part, number, *_: hold(part, number))
    switched = InNetwork(train_only(), "127.0.0.1:0")
    result = switched.start(ThreadGrid(app, NODES), initial(), 2, 5, evaluate_fn=evaluate)
    for number, parts in ((1, [1, 2]), (2, [0, 1, 2])):
        weights = [part + 1 for part in parts]
        updates = [trained(models[number - 1], part)["wide"] for part in parts]
        expected = np.average(updates, axis=0, weights=weights)
        np.testing.assert_allclose(models[number]["wide"].numpy(), expected, atol=1e-6)
        loss = result.train_metrics_clientapp[number]["loss"]
        assert loss == pytest.approx(np.average(parts, weights=weights))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({}, "--node-config fedswitch-index=N"),
        ({"partition-id": "b"}, "partition-id must be a whole number from 0 to 1,023, not 'b'"),
        ({"fedswitch-index": 1024}, "not 1024"),
    ],
)
def test_a_node_without_an_index_is_named(config, words, caplog):
    assert_mean_of(run(train_only(), make_app(), [NODES[0], config, NODES[2]]), [0, 2])
    assert f"node {FIRST_NODE + 1}: fedswitch: it gave no index" in caplog.text
    assert words in caplog.text


def test_a_restarted_node_takes_over_its_index(caplog):
    parts = []
    grid = ThreadGrid(make_app(alter=lambda *call: parts.append(call[:2])), NODES[:2])
    InNetwork(train_only(), "127.0.0.1:0").start(
        grid, initial(), 2, evaluate_fn=lambda at, _: grid.add_node(NODES[0]) if at == 1 else None
    )
    assert sorted(part for part, number in parts if number == 2) == [1, 2]
    assert f"node {FIRST_NODE + 2} has its index 0 too" in caplog.text


def test_a_missing_mod_is_named(caplog):
    assert not run(train_only(), make_app(mods=())).arrays
    assert "needs in_network_mod as the first of its mods" in caplog.text


def test_an_error_of_the_grid_ends_the_run():
    def fails_in_training(message_ids):
        if len(training) == len(NODES):
            raise ConnectionError("the SuperLink is gone")
        return ThreadGrid.pull_messages(grid, message_ids)

    training, ended = [], threading.Event()
    grid = ThreadGrid(make_app(alter=lambda at, *_: training.append(at) or ended.wait(600)), NODES)
    grid.pull_messages = fails_in_training
    try:
        with pytest.raises(ConnectionError):
            InNetwork(train_only(), "127.0.0.1:0").start(grid, initial(), 1)
    finally:
        ended.set()


class Saving(flower.FedAvg):
    def aggregate_train(self, server_round, replies):
        self.saved, metrics = super().aggregate_train(server_round, replies)
        return self.saved, metrics


class Sampling(flower.FedAdam):
    def configure_train(self, *arguments):
        return list(super().configure_train(*arguments))[:1]


class OwnMedian(flower.FedMedian):
    pass


@pytest.mark.parametrize(
    "make",
    [
        flower.FedMedian,
        flower.FedTrimmedAvg,
        flower.Krum,
        flower.MultiKrum,
        flower.Bulyan,
        flower.FedXgbBagging,
        flower.FedXgbCyclic,
        OwnMedian,
        lambda: flower.QFedAvg(0.1),
        lambda: flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 1.0, 1.0, 2),
        lambda: flower.DifferentialPrivacyServerSideAdaptiveClipping(flower.FedAvg(), 0.1, 20),
    ],
)
def test_a_strategy_that_needs_each_update_is_refused(make):
    strategy = make()
    wrapped = flower.DifferentialPrivacyClientSideFixedClipping(strategy, 1.0, 1.0, 2)
    for given in (strategy, wrapped):
        with pytest.raises(InputError, match=f"^{type(strategy).__name__} needs each node's own"):
            InNetwork(given, assume_mean=True)


def test_an_aggregation_of_ones_own_needs_a_promise():
    InNetwork(Sampling())
    with pytest.raises(InputError, match=r"Saving has an aggregate_train .* assume_mean=True"):
        InNetwork(Saving())
    strategy = Saving(fraction_evaluate=0.0)
    result = run(strategy, make_app(), assume_mean=True)
    assert strategy.saved is result.arrays
    assert_mean_of(result, [0, 1, 2])


def test_misuse_is_refused():
    class Personal(flower.FedAvg):
        def configure_train(self, number, arrays, config, grid):
            return [
                Message(RecordDict({"arrays": ArrayRecord([np.array([node])])}), node, "train")
                for node in grid.get_node_ids()
            ]

    grid = ThreadGrid(make_app(), NODES)
    switched = InNetwork(flower.FedAvg(), "127.0.0.1:0")
    outer = flower.DifferentialPrivacyClientSideFixedClipping(switched, 1.0, 1.0, 3)
    for misuse, words in [
        (lambda: InNetwork(LegacyFedAvg()), "the message API"),
        (lambda: InNetwork(switched), "twice"),
        (lambda: outer.start(grid, initial()), "outermost"),
        (lambda: InNetwork(flower.FedAvg(), "server").start(grid, initial()), "an IPv4 address"),
        (lambda: run(Personal(), make_app()), "the same model"),
        (lambda: switched.start(grid, ArrayRecord([np.array([1j])])), "complex128"),
        (lambda: switched.start(grid, initial(), timeout=0), "time limit"),
    ]:
        with pytest.raises(InputError, match=words):
            misuse()
