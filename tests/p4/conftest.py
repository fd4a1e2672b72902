import pytest

from tests.p4.bench import PORTS, Bench, program
from tests.switch_rig import process_rig


@pytest.fixture(scope="session", params=[pytest.param("bmv2", marks=pytest.mark.bmv2)])
def rig(request):
    with process_rig(request.param, len(PORTS)) as started:
        program(started)
        yield started


@pytest.fixture
def bench(rig):
    return Bench(rig)
