"""Flower with its updates summed in the network. Needs the extra `fedswitch[flower]`."""

from fedswitch._flower.mod import in_network_mod
from fedswitch._flower.strategy import InNetwork

__all__ = ["InNetwork", "in_network_mod"]
