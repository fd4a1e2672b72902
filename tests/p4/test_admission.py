import pytest
from scapy.layers.inet import UDP

from fedswitch._wire.layers import Order, Piece, Tag
from fedswitch._wire.packets import Kind
from tests.p4.bench import EPOCH, EVERYONE, UPLINK, assert_sum


def test_unknown_job_passes_untouched(bench):
    frame = bench.data_frame(0, job=3)
    assert bytes(bench.data(0, job=3)[UDP]) == bytes(frame[UDP])
    assert set(bench.send(UPLINK, bench.order_frame(Kind.GRANT, [0], job=3))) == {2, 3, 4}
    assert bench.counted() == {"passed_unknown_job": 2, "forwarded": 2}


def test_relay_stamps_the_epoch_and_sums_nothing(bench):
    bench.grant(job=2)
    frame = bench.data(0, job=2)
    assert_sum(frame, 0)
    assert (frame[Tag].epoch, frame[UDP].chksum) == (EPOCH, 0)
    assert bench.counted() == {"passed_not_aggregator": 1, "forwarded": 1}


@pytest.mark.parametrize(("port", "seats"), [(3, [0]), (2, [0, 2]), (UPLINK, [0]), (2, [])])
def test_data_from_where_its_clients_cannot_be(bench, port, seats):
    bench.grant()
    assert bench.send(port, bench.data_frame(*seats)) == {}
    assert bench.counted() == {"dropped_wrong_port": 1}


def test_a_grant_from_below_opens_no_window(bench):
    assert bench.send(2, bench.order_frame(Kind.GRANT, EVERYONE)) == {}
    assert_sum(bench.data(0), 0)
    assert bench.counted() == {"dropped_wrong_port": 1, "passed_outside_window": 1, "forwarded": 1}


@pytest.mark.parametrize("byte", [46, 54, 58, 62, 66, 100, 198, 205])
def test_a_corrupted_grant_is_dropped(bench, byte):
    frame = bytearray(bytes(bench.order_frame(Kind.GRANT, EVERYONE)))
    frame[byte] ^= 0x40
    assert bench.send(UPLINK, frame) == {}
    assert bench.counted() == {"dropped_bad_crc": 1}


@pytest.mark.parametrize("job", [1, 2])
def test_multicast_goes_only_towards_its_clients(bench, job):
    frame = bench.order_frame(Kind.MODEL, [1, 1023], job=job) / Piece(data=b"weights" * 100)
    outputs = bench.send(UPLINK, frame)
    assert {port: bytes(out[UDP]) for port, out in outputs.items()} == dict.fromkeys(
        (2, 4), bytes(frame[UDP])
    )
    assert bench.counted() == {"forwarded": 1, "dropped_pruned": 1}


def test_a_poll_does_not_move_the_window(bench):
    bench.grant(limit=1)
    assert bench.send(UPLINK, bench.order_frame(Kind.POLL, [2], limit=9))[3][Order].limit == 9
    assert_sum(bench.data(0, chunk=1), 0, chunk=1)
