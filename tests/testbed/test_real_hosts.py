"""docs/real-hosts.md, step by step."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import finish, wait_until

GUIDE = (Path(__file__).parents[2] / "docs/real-hosts.md").read_text()
STEPS = re.findall(r"(?s)```sh\n# (.*?)\n(.*?)```", GUIDE)
CABLES = {"server": ("eth1", 1), "a": ("eth2", 2), "b": ("eth3", 3)}


class Lab:
    def __init__(self, stack, folder):
        self.stack, self.folder, self.pids = stack, folder, {}

    def add(self, name):
        command = ["unshare", "--net", "sh", "-c", "ip link set lo up; echo; exec cat"]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.stack.enter_context(holder).stdout.readline()
        self.pids[name] = holder.pid

    def start(self, name, script):
        process = subprocess.Popen(
            ["mnexec", "-a", str(self.pids[name]), "sh", "-ec", script],
            cwd=self.folder,
            env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.stack.enter_context(process)
        self.stack.callback(
            lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL)
        )
        return process

    def run(self, name, script):
        done = finish(self.start(name, script))
        assert done.returncode == 0, done.stdout
        return done.stdout

    def cable(self, name, end, other, far_end):
        peer = f"peer name {far_end} netns {self.pids[other]}"
        self.run(name, f"ip link add {end} up type veth {peer}")
        self.run(other, f"ip link set {far_end} up")


@pytest.fixture
def lab(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Lab(stack, tmp_path)


@pytest.mark.mininet
def test_on_loopback(lab):
    """In a namespace only because the guide uses the default port."""
    lab.add("loopback")
    assert re.search(r"Test accuracy: +9\d", lab.run(*STEPS[0]))


@pytest.mark.bmv2
def test_with_a_switch_that_the_user_runs(lab):
    for name in ("switch", "control", *CABLES):
        lab.add(name)
    for name, (port, number) in CABLES.items():
        lab.cable("switch", port, name, "eth0")
        lab.run(name, f"ip link set eth0 address 02:00:00:00:00:0{number}")
        lab.run(name, f"ip address add 10.0.0.{number}/24 dev eth0")
    for number, name in enumerate(("switch", "server"), 2):
        lab.cable("control", name, name, "manage")
        lab.run("control", f"ip address add 192.168.9.1 peer 192.168.9.{number} dev {name}")
        lab.run(name, f"ip address add 192.168.9.{number}/24 dev manage")
    (lab.folder / "lab.json").write_text(re.search(r"(?s)```json\n(.*?)```", GUIDE)[1])

    _, switch, controller, (hosts, routes), a, b, server, status = STEPS
    lab.start(*switch)
    wait_until(lambda: ":9559" in lab.run("switch", "ss -ltn"))
    lab.start(*controller)
    for name in hosts.split():
        lab.run(name, routes)
    clients = [lab.start(*a), lab.start(*b)]
    assert re.search(r"Test accuracy: +9\d", lab.run(*server))
    assert [finish(client).returncode for client in clients] == [0, 0]
    wait_until(lambda: re.search(r"s1: sums, clients 2.* merged \d", lab.run(*status)))
