"""`aggregate` and `train`: rounds on a testbed that lasts as long as the command."""

from dataclasses import replace
from pathlib import Path

import click

from fedswitch._cli.fabric_options import (
    describe_fabric,
    driver_option,
    fabric_option,
    fabric_options,
    planned,
    timeout_option,
)
from fedswitch._cli.network import TOPOLOGY_HELP, network_options
from fedswitch._cli.output import json_option, show
from fedswitch._cli.report import report_option
from fedswitch._cli.training_options import describe_training, training_options
from fedswitch.controller._plan import Plan
from fedswitch.hosts.training._spec import TrainingSpec
from fedswitch.testbed._options import FabricOptions
from fedswitch.topologies._network import Network


@click.command(epilog=TOPOLOGY_HELP)
@network_options
@click.argument("updates", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where the mean goes, as float64 in .npy format.",
)
@click.option("--weights", metavar="A,B", help="A weight for each client.  [default: equal]")
@planned
@fabric_option
@driver_option
@timeout_option
@fabric_options
@click.option("--seed", default=0, help="Fixes the faults' random choices.")
@json_option
def aggregate(
    network: Network,
    updates: Path,
    output: Path,
    weights: str | None,
    plan: Plan,
    options: FabricOptions,
    seed: int,
    as_json: bool,
) -> None:
    """Average UPDATES, a .npy array whose row i is client i, in one round."""
    from fedswitch.hosts import _npy
    from fedswitch.hosts._round import RoundRequest
    from fedswitch.hosts._server_round import check_client_count
    from fedswitch.testbed._fabric import open_fabric

    check_client_count(len(network.clients))
    _npy.check_output(output, updates)
    rows = _npy.load_updates(updates, network.clients)
    shares = _npy.parse_weights(weights, len(rows))
    workers = {
        name: _npy.FixedUpdate(row.ravel(), weight)
        for name, row, weight in zip(network.clients, rows, shares, strict=True)
    }
    with open_fabric(network, plan, workers, replace(options, seed=seed)) as fabric:
        result = fabric.round(RoundRequest(network.clients, [rows[0].size]))
        _npy.save_mean(output, result.mean.reshape(rows.shape[1:]))
        summary, ran = describe_fabric(fabric, plan.aggregators)
    summary |= {
        "contributors": result.contributors,
        "error_bound": result.error_bound,
        "upload_seconds": result.upload_seconds,
        "server_link_bytes": result.server_link_bytes,
        "repairs": result.repairs,
    }
    lines = [
        ran,
        f"Mean:            {output}, of {result.contributors} clients, "
        f"every value within {result.error_bound:.3g}",
        f"Server received: {result.server_link_bytes:,} bytes in {result.upload_seconds:.3f} s, "
        f"{result.server_link_bytes / (4 * result.mean.size):.2f} times one float32 update",
    ]
    show(as_json, summary, "\n".join(lines))


@click.command(epilog=TOPOLOGY_HELP)
@network_options
@training_options
@planned
@fabric_option
@driver_option
@timeout_option
@fabric_options
@report_option
@json_option
def train(
    network: Network,
    spec: TrainingSpec,
    data: Path | None,
    plan: Plan,
    options: FabricOptions,
    report: Path | None,
    as_json: bool,
) -> None:
    """Train a classifier by federated averaging, through the switches."""
    from fedswitch.hosts._server_round import check_client_count
    from fedswitch.hosts.training import _fedavg
    from fedswitch.hosts.training._data import load_dataset
    from fedswitch.hosts.training._learner import make_learners
    from fedswitch.testbed._fabric import open_fabric

    check_client_count(len(network.clients))
    dataset = load_dataset(data)
    learners = make_learners(dataset, spec, network.clients)
    with open_fabric(network, plan, learners, replace(options, seed=spec.seed)) as fabric:
        result = _fedavg.train(fabric.round, network.clients, dataset, spec)
        summary, ran = describe_fabric(fabric, plan.aggregators)
    trained, text = describe_training(result)
    show(as_json, summary | trained, f"{ran}\n{text}")
    if report:
        from fedswitch._report import write_training_report

        pair = {"fabric": summary["fabric"], "switch": summary["switch"]}
        write_training_report(report, network, plan, spec, result, data=data, **pair)
