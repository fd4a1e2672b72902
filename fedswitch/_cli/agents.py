"""`server` and `client`: the agents of a training, each started on its own host."""

import ipaddress
import logging
from pathlib import Path

import click

from fedswitch._cli.fabric_options import driver_option, timeout_option
from fedswitch._cli.output import json_option, show
from fedswitch._cli.training_options import data_option, describe_training, training_options
from fedswitch._wire.sizes import MAX_CLIENTS, UDP_PORT
from fedswitch.hosts.training._spec import TrainingSpec

log = logging.getLogger(__name__)


def _address(context: click.Context, option: click.Parameter, text: str) -> tuple[str, int]:
    ip, _, port = text.partition(":")
    try:
        address = str(ipaddress.IPv4Address(ip)), int(port or UDP_PORT)
    except ValueError:
        raise click.BadParameter(f"expected an IPv4 address or IP:PORT, not {text!r}") from None
    if not 0 <= address[1] < 1 << 16:
        raise click.BadParameter(f"{port} is not a port")
    return address


def _client_name(index: int) -> str:
    return f"#{index}"


@click.command()
@click.option(
    "--listen",
    default="127.0.0.1",
    metavar="IP[:PORT]",
    callback=_address,
    help=f"This host's address. Switches aggregate on port {UDP_PORT}, the default.",
)
@click.option(
    "--clients", required=True, type=click.IntRange(1, MAX_CLIENTS), help="How many to wait for."
)
@click.option(
    "--multicast",
    is_flag=True,
    help="The controller has programmed the network. Without it, nothing is aggregated.",
)
@training_options
@driver_option
@timeout_option
@json_option
def server(
    listen: tuple[str, int],
    clients: int,
    multicast: bool,
    spec: TrainingSpec,
    data: Path | None,
    driver: str,
    timeout_seconds: float,
    as_json: bool,
) -> None:
    """Run the server of a training."""
    from fedswitch.hosts._server import ServerOptions
    from fedswitch.hosts._server_agent import ServerAgent
    from fedswitch.hosts.training._data import load_dataset
    from fedswitch.hosts.training._fedavg import train

    dataset = load_dataset(data)
    options = ServerOptions(multicast=multicast, timeout_seconds=timeout_seconds)
    with ServerAgent(listen, options, driver) as agent:
        log.info("Listening on %s:%d for %d clients", *agent.address, clients)
        result = train(agent.round, list(map(_client_name, range(clients))), dataset, spec)
    show(as_json, *describe_training(result))


@click.command()
@click.option(
    "--server",
    "address",
    default="127.0.0.1",
    metavar="IP[:PORT]",
    callback=_address,
    help="Where the server listens.",
)
@click.option(
    "--index",
    required=True,
    type=click.IntRange(0, MAX_CLIENTS - 1),
    help="Its place among the topology's clients, from 0. It also picks its share of the data.",
)
@data_option
@driver_option
@timeout_option
@json_option
def client(
    address: tuple[str, int],
    index: int,
    data: Path | None,
    driver: str,
    timeout_seconds: float,
    as_json: bool,
) -> None:
    """Run one client of a training, until the server ends it."""
    from fedswitch.hosts._client import ClientOptions
    from fedswitch.hosts._client_agent import run_client
    from fedswitch.hosts.training._learner import StandaloneLearner

    learner = StandaloneLearner(index, data)
    options = ClientOptions(_client_name(index), index, address, timeout_seconds)
    rounds = run_client(options, learner, driver)
    show(as_json, {"rounds": rounds}, f"Client {index} took part in {rounds} rounds.")
