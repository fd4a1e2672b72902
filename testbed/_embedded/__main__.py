"""The switch's process: `python -m fedswitch.testbed._embedded DEVICE_ID ADDRESS PORT@IFACE...`."""

import sys

from fedswitch.testbed._embedded.ports import Ports
from fedswitch.testbed._embedded.service import Service


def main(device_id: str, address: str, *interfaces: str) -> None:
    ports = Ports({int(port): name for port, name in (text.split("@") for text in interfaces)})
    service = Service(int(device_id), ports.send)
    server = service.grpc_server()
    server.add_insecure_port(address)
    server.start()
    while True:
        service.receive(ports.receive())


main(*sys.argv[1:])
