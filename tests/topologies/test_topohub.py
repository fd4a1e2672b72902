import pytest

from fedswitch._errors import InputError
from fedswitch.topologies._load import load_network


def test_delay_follows_distance(caplog):
    network = load_network("ZOO:abilene")
    assert (len(network.switches), len(network.links), len(network.clients)) == (11, 14 + 17, 16)
    # 1,146 km at two thirds of the speed of light.
    assert network.neighbours["New York"]["Chicago"].delay_ms == pytest.approx(5.73, abs=0.01)
    assert not caplog.records


@pytest.mark.parametrize("name", ["newyork", "india35"])
def test_a_drawing_gets_a_stated_delay(name, caplog):
    network = load_network(f"sndlib:{name}")
    assert {link.delay_ms for link in network.links if link.a in network.switches} == {1.0}
    assert "every link gets a delay of 1 ms" in caplog.text


def test_repeated_names_stay_separate_switches():
    switches = load_network("zoo:BtEurope").switches
    assert len(switches) == 22
    assert {"London", "London-2"} <= set(switches)


def test_unknown_names():
    with pytest.raises(InputError, match="zoo:Abiline: no such network; did you mean 'Abilene'"):
        load_network("zoo:Abiline")
    with pytest.raises(InputError, match="no such network"):
        load_network("zoo:../sndlib/polska")
