"""The daemon's latest slot as Prometheus metrics."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from fedswitch._errors import InputError

_GAUGES = {
    "flow_hops": "Flows summed over the links.",
    "max_delay_ms": "The delay from the farthest client to the server.",
    "local_accuracy": "The accuracy to which clients solve their local problem.",
    "aggregate": "Whether the slot ended in a round.",
    "decision_seconds": "The time that the slot's decision took.",
    "reconfiguration_seconds": "The time until the slot's new routes were in use.",
}


class _Collector(Collector):
    def __init__(self, latest: Callable[[], Mapping[str, Any]]) -> None:
        self._latest = latest

    def collect(self) -> Iterator[Metric]:
        if not (record := self._latest()):
            return
        for name, text in _GAUGES.items():
            yield GaugeMetricFamily(f"fedswitch_{name}", text, float(record[name]))
        yield CounterMetricFamily("fedswitch_slots", "Slots decided.", record["slot"] + 1)
        yield CounterMetricFamily("fedswitch_updates", "Table writes.", record["total_updates"])

        counter, gauge = CounterMetricFamily, GaugeMetricFamily
        links, counters = record["links"], record["counters"]
        costs = {(term,): cost for term, cost in record["total_costs"].items()}
        yield _family(counter, "cost", "Cost so far.", "term", costs)
        packets = {(at, name): n for at, own in counters.items() for name, n in own.items()}
        yield _family(counter, "switch_packets", "The P4's counters.", "switch counter", packets)
        up = {
            (at,): at not in record["switches_down"] for at in {*counters, *record["switches_down"]}
        }
        yield _family(gauge, "switch_up", "Whether a switch is up.", "switch", up)
        summing = {(at,): 1 for at in record["aggregators"]}
        yield _family(gauge, "aggregator", "The switches that sum.", "switch", summing)
        tree = dict.fromkeys(record["routes"].items(), 1)
        yield _family(gauge, "route", "The tree to the server.", "node next_hop", tree)
        for name, text in (("delay_ms", "A link's delay."), ("up", "Whether a link is up.")):
            values = {tuple(link["ends"]): link[name] for link in links}
            yield _family(gauge, f"link_{name}", text, "a b", values)


def _family(
    kind: type[CounterMetricFamily] | type[GaugeMetricFamily],
    name: str,
    text: str,
    labels: str,
    values: Mapping[Any, float],
) -> Metric:
    family = kind(f"fedswitch_{name}", text, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key, float(value))
    return family


@contextmanager
def exporting(latest: Callable[[], Mapping[str, Any]], address: tuple[str, int]) -> Iterator[int]:
    """Serves /metrics over HTTP, and yields the port."""
    registry = CollectorRegistry()
    registry.register(_Collector(latest))
    try:
        server, _ = start_http_server(address[1], address[0], registry)
    except OSError as error:
        raise InputError(f"cannot serve metrics on {address[0]}:{address[1]}: {error}") from error
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()
