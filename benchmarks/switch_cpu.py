"""A switch's CPU time for an aggregated packet, beside one of the same size that it only forwards.

sudo .venv/bin/python -m benchmarks.switch_cpu [bmv2|embedded]
"""

import statistics
import sys

import numpy as np
from scapy.layers.inet import UDP

from benchmarks.rig import cpu_seconds
from fedswitch._wire.packets import Kind
from tests.p4.bench import EVERYONE, PORT_OF, PORTS, UPLINK, Bench, program
from tests.switch_rig import process_rig

CHUNKS, BURST, PASSES, RUNS = 512, 8, 5, 3
CHUNK_AT = 58


def frames_of(bench, seats, aggregated):
    rng = np.random.default_rng(0)
    frames = []
    for seat in seats:
        frame = bench.data_frame(seat)
        frame[UDP].chksum = 0
        frame[UDP].dport -= not aggregated
        frames.append(bytes(frame)[:-1280])
    return [
        (
            PORT_OF[seat],
            frame[:CHUNK_AT]
            + chunk.to_bytes(4, "big")
            + frame[CHUNK_AT + 4 :]
            + rng.integers(1 << 30, size=320).astype(">u4").tobytes(),
        )
        for chunk in range(CHUNKS)
        for seat, frame in zip(seats, frames, strict=True)
    ]


def microseconds_a_packet(rig, seats, aggregated):
    spent = 0.0
    for _ in range(PASSES):
        bench = Bench(rig)
        frames = frames_of(bench, seats, aggregated)
        rig.exchange(UPLINK, bench.order_frame(Kind.GRANT, seats, limit=CHUNKS))
        step = BURST * len(seats)
        before = cpu_seconds(rig.process.process.pid)
        for start in range(0, len(frames), step):
            for port, frame in frames[start : start + step]:
                rig.sockets[port].send(frame)
            for _ in range(BURST if aggregated else step):
                rig.sockets[UPLINK].recv(2048)
        spent += cpu_seconds(rig.process.process.pid) - before
        assert bench.counted().get("emitted", 0) == (CHUNKS if aggregated else 0)
    return spent / (PASSES * len(frames)) * 1e6


def main(kind):
    with process_rig(kind, len(PORTS)) as rig:
        program(rig)
        for seats in (EVERYONE[:2], EVERYONE):
            runs = [
                [microseconds_a_packet(rig, seats, aggregated) for aggregated in (False, True)]
                for _ in range(RUNS)
            ]
            forwarded, aggregated = map(statistics.median, zip(*runs, strict=True))
            print(
                f"{kind}, {len(seats)} packets a sum: forwarded {forwarded:.1f} us, "
                f"aggregated {aggregated:.1f} us, ratio {aggregated / forwarded:.2f}"
            )


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "bmv2")
