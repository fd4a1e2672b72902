"""TCP uploads and gloo's reduce, on a testbed's own links with Linux bridges for switches."""

import datetime
import os
import socket
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.rig import Seeded
from fedswitch.testbed._mininet.network import interface
from fedswitch.testbed._mininet.processes import enter_namespace

PORT = 17000
LONGEST_SECONDS = 600


def bridge(fabric, network):
    """Replaces the P4 switches for good. The network must be a tree."""
    scripts = dict.fromkeys(network.hosts, "ip route add 10.0.0.0/8 dev eth0")
    for name, switch in fabric.live.switches.items():
        switch.stop()
        ports = [interface(network.port(name, other)) for other in network.neighbours[name]]
        joins = "".join(f"; ip link set {port} master br0" for port in ports)
        scripts[name] = f"ip link add br0 type bridge{joins}; ip link set br0 up"
    for name, script in scripts.items():
        pid = str(fabric.live.nodes[name].pid)
        subprocess.run(["mnexec", "-a", pid, "sh", "-ec", script], check=True)


def tcp_seconds(fabric, network, size, repeats):
    ip, count = network.hosts[network.server].ip, len(network.clients)
    server = fabric.start_on(network.server, "tcp", tcp_server, ip, count, size, repeats)
    server.receive()
    for seed, name in enumerate(network.clients):
        fabric.start_on(name, name, tcp_client, ip, seed, size)
    return statistics.median(server.receive(LONGEST_SECONDS) for _ in range(repeats))


def tcp_server(pipe, namespace, ip, count, size, repeats):
    enter_namespace(namespace)
    with socket.create_server((ip, PORT), backlog=count) as listener:
        pipe.send(None)
        connections = [listener.accept()[0] for _ in range(count)]

    def fetch(connection):
        connection.send(b"!")
        return np.frombuffer(connection.recv(4 * size, socket.MSG_WAITALL), np.float32)

    with ThreadPoolExecutor(count) as pool:
        for _ in range(repeats):
            started_at = time.monotonic()
            assert sum(pool.map(fetch, connections)).size == size
            pipe.send(time.monotonic() - started_at)


def tcp_client(pipe, namespace, ip, seed, size):
    enter_namespace(namespace)
    values = Seeded(seed, size).draw()
    with socket.create_connection((ip, PORT)) as connection:
        while connection.recv(1):
            connection.sendall(values)


def gloo_seconds(fabric, network, size, repeats):
    hosts = [network.server, *network.clients]
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            fabric.start_on(name, name, gloo_rank, folder, rank, len(hosts), size, repeats)
            for rank, name in enumerate(hosts)
        ]
        return statistics.median(ranks[0].receive(LONGEST_SECONDS) for _ in range(repeats))


def gloo_rank(pipe, namespace, folder, rank, world, size, repeats):
    enter_namespace(namespace)
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    import torch
    import torch.distributed as dist

    timeout = datetime.timedelta(seconds=LONGEST_SECONDS)
    dist.init_process_group("gloo", f"file://{folder}/ranks", timeout, world, rank)
    for _ in range(repeats):
        values = torch.from_numpy(Seeded(rank, size).draw())
        dist.barrier()
        started_at = time.monotonic()
        dist.reduce(values, 0)
        seconds = time.monotonic() - started_at
        dist.barrier()
        pipe.send(seconds)
