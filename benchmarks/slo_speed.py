"""Choosing 500 of a million clients for a tail SLO: the whole command, from stored models.

python -m benchmarks.slo_speed
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from fedswitch.hosts._slo import store
from fedswitch.hosts._slo.fleet import Fleet
from fedswitch.hosts._slo.samples import Samples

CLIENTS, SAMPLES_EACH = 1_000_000, 5


def fleets():
    rng = np.random.default_rng(0)
    least, rate = rng.lognormal(0, 0.6, CLIENTS), rng.lognormal(1.5, 0.4, CLIENTS)
    owners = np.repeat(np.arange(CLIENTS), SAMPLES_EACH)
    seconds = least[owners] + rng.exponential(1 / rate[owners])
    samples = Samples.of(CLIENTS, owners, seconds, np.zeros(owners.size, bool))
    names, devices = [f"c{index}" for index in range(CLIENTS)], [""] * CLIENTS
    yield Fleet(names, devices, samples)
    # The curves that the samples were drawn from stand in for fitted ones.
    yield Fleet(names, devices, samples, "shifted", np.column_stack([rate, least]))


def select(path, selection):
    command = [sys.executable, "-m", "fedswitch", "slo", "select", path, "--slo", "p99<=2s"]
    command += ["--clients-per-round", "500", "--quorum", "495", "--selection", selection, "--json"]
    started_at = time.perf_counter()
    chosen = json.loads(subprocess.check_output(command))
    assert len(chosen["clients"]) == 500
    return time.perf_counter() - started_at


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for fleet in fleets():
            store.save(path := Path(folder, "models.npz"), fleet)
            for selection in ("slowest", "fair"):
                seconds = statistics.median(select(path, selection) for _ in range(3))
                print(f"{fleet.kind} models, {selection}: {seconds:.2f} s")
