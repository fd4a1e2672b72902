"""Batches over loopback: what arrives must be what single sendto calls would have sent."""

import random
import socket
import sys

import pytest

from fedswitch.hosts._batches import NO_GSO, Datagrams, datagram_batches
from fedswitch.hosts._pump import udp_socket

SO_NO_CHECK = 11
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has batches")


class Counting(socket.socket):
    trains = 0

    def sendmsg(self, *arguments):
        self.trains += 1
        return super().sendmsg(*arguments)


@pytest.fixture
def sender():
    with Counting(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        yield sock


def check_delivery(batches, sender, seed):
    rng = random.Random(seed)
    with udp_socket(("127.0.0.1", 0)) as one, udp_socket(("127.0.0.1", 0)) as two:
        datagrams = [(one.getsockname(), bytes([n]) * 1444) for n in range(12)]
        for _ in range(6):
            address, size = rng.choice([one, two]).getsockname(), rng.choice([0, 1, 164, 1444])
            datagrams += [(address, rng.randbytes(size)) for _ in range(rng.choice([1, 2, 11]))]
        batches.send(sender, datagrams)
        for sock in (one, two):
            sock.settimeout(10)
            wanted = [datagram for to, datagram in datagrams if to == sock.getsockname()]
            received = [sock.recvfrom(65536) for _ in wanted]
            assert received == [(datagram, sender.getsockname()) for datagram in wanted]
            sock.setblocking(False)
            assert not batches.receive(sock)


@pytest.mark.parametrize("make", [Datagrams, datagram_batches])
def test_datagrams_arrive_whole_and_in_order(make, sender):
    batches = make()
    for seed in range(30):
        check_delivery(batches, sender, seed)


@on_linux
def test_a_run_of_one_size_takes_few_calls(sender):
    batches = datagram_batches()
    with udp_socket(("127.0.0.1", 0)) as sock:
        datagrams = [bytes([n]) * 1444 for n in range(32)]
        batches.send(sender, [(sock.getsockname(), datagram) for datagram in datagrams])
        assert [datagram for datagram, _ in batches.receive(sock)] == datagrams
    assert sender.trains == 4


@on_linux
def test_a_refused_train_goes_as_single_datagrams(sender):
    # The kernel does not segment without checksums.
    sender.setsockopt(socket.SOL_SOCKET, SO_NO_CHECK, 1)
    batches = datagram_batches()
    for seed in range(5):
        check_delivery(batches, sender, seed)
    assert sender.trains == 1


def test_the_variable_turns_trains_off(sender, monkeypatch):
    monkeypatch.setenv(NO_GSO, "1")
    check_delivery(datagram_batches(), sender, 0)
    assert sender.trains == 0
