"""The packet drivers by name. Scapy takes a second to import, so it loads only when chosen."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedswitch._wire.packets import Driver

DRIVERS = {"socket": ("numpy_driver", "NumpyDriver"), "scapy": ("scapy_driver", "ScapyDriver")}


def load_driver(name: str) -> "Driver":
    module, driver_class = DRIVERS[name]
    driver: Driver = getattr(import_module(f"fedswitch._wire.{module}"), driver_class)()
    return driver
