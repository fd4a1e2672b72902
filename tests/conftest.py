import os
import shutil
from pathlib import Path

import pytest

# Tests run side by side, where BLAS threads would only spin against each other.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

NEEDS = {
    "bmv2": ("simple_switch_grpc", True),
    "mininet": ("mnexec", True),
    "p4c": ("p4c-bm2-ss", False),
}


def pytest_runtest_setup(item):
    for marker, (program, needs_root) in NEEDS.items():
        if item.get_closest_marker(marker):
            if not shutil.which(program):
                pytest.skip(f"{program} is not on PATH")
            if needs_root and os.geteuid() != 0:
                pytest.skip("network namespaces need root")


@pytest.fixture(scope="session")
def public_data():
    if "FEDSWITCH_DATA" not in os.environ:
        pytest.skip("FEDSWITCH_DATA does not name the folder of public data")
    return Path(os.environ["FEDSWITCH_DATA"])
