"""What the server's and the clients' processes run."""

from multiprocessing.connection import Connection

from fedswitch._errors import FedswitchError
from fedswitch.hosts._client import ClientOptions
from fedswitch.hosts._client_agent import run_client
from fedswitch.hosts._machine import Address, Node
from fedswitch.hosts._node_agent import running
from fedswitch.hosts._round import Worker
from fedswitch.hosts._server import ServerOptions
from fedswitch.hosts._server_agent import ServerAgent
from fedswitch.testbed._mininet.processes import enter_namespace, send_large


def serve(
    pipe: Connection, namespace: int, address: Address, options: ServerOptions, driver: str
) -> None:
    """Answer each request from the pipe with None when the upload starts, and then its outcome."""
    enter_namespace(namespace)
    with ServerAgent(address, options, driver) as server:
        pipe.send(None)
        while True:
            try:
                send_large(pipe, server.round(pipe.recv(), on_upload=lambda: pipe.send(None)))
            except FedswitchError as error:
                pipe.send(error)


def take_part(
    pipe: Connection, namespace: int, options: ClientOptions, worker: Worker, driver: str
) -> None:
    enter_namespace(namespace)
    run_client(options, worker, driver)


def run_node(pipe: Connection, namespace: int, address: Address, node: Node) -> None:
    enter_namespace(namespace)
    with running(address, node):
        pipe.send(None)
        pipe.recv()
