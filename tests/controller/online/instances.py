"""Small networks and conditions for the online controller's tests."""

from dataclasses import replace

from fedswitch.controller._online import Config, OnlineController
from fedswitch.topologies._load import load_network
from fedswitch.topologies._traces import Conditions

DIAMOND = load_network("diamond")
"""h1 and h2 are at s4, h3 at s2 and h4 at s3. Flow-hops are 10 and the largest delay is 2 ms."""

CALM = Conditions.of(DIAMOND)


def link(a, b, network=DIAMOND):
    return network.links.index(network.neighbours[a][b])


def delayed(a, b, delay_ms, conditions=CALM):
    delays = list(conditions.delays_ms)
    delays[link(a, b)] = delay_ms
    return replace(conditions, delays_ms=tuple(delays))


def run(policy, conditions, network=DIAMOND, *, seed=0, budget=None, placement="greedy", **config):
    controller = OnlineController(
        network,
        policy,
        Config(**config),
        slots=len(conditions),
        seed=seed,
        budget=budget,
        placement=placement,
    )
    return [controller.step(slot) for slot in conditions]
