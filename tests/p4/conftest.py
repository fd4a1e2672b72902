import os
from pathlib import Path

import pytest

from tests.p4.bench import PORTS, Bench, program
from tests.switch_rig import RIGS, open_rig


@pytest.fixture(scope="session", params=RIGS)
def rig(request):
    # The variable lets a test run these tests on another build of the program.
    folder = os.environ.get("FEDSWITCH_TEST_PIPELINE")
    with open_rig(request.param, len(PORTS), folder and Path(folder)) as started:
        program(started)
        yield started


@pytest.fixture
def bench(rig):
    return Bench(rig)
