"""Aggregation in the switches, and the same upload without it as the baseline."""

from fedswitch.testbed._modes.setup import Placing, Setup
from fedswitch.topologies._network import Network


def switch(network: Network, placing: Placing) -> Setup:
    return Setup(network, placing.plan(network))


def direct(network: Network, placing: Placing) -> Setup:
    return Setup(network, placing.routes_only(network, "direct"))
