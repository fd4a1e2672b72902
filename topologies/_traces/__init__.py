"""What the network looks like in each slot: read from measurements, or generated."""

from fedswitch.topologies._traces.conditions import Conditions, Trace
from fedswitch.topologies._traces.load import load_trace

__all__ = ["Conditions", "Trace", "load_trace"]
