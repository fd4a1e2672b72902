import numpy as np
import pytest

from fedswitch._errors import InputError
from fedswitch.topologies._load import load_network
from fedswitch.topologies._traces import Conditions, load_trace
from fedswitch.topologies._traces import load as loader

DIAMOND = load_network("diamond")
SERIES = "epoch;rtt;cp\n1;10;0\n2;40;0\n3;-1;0\n4;20.0;1\n"


def factors(source, slots, network=DIAMOND, seed=0):
    """A row for each link that has a delay: its delay over its own, slot by slot."""
    trace = load_trace(str(source), network, slots=slots, seed=seed)
    own = np.array(Conditions.of(network).delays_ms)
    delays = np.array([trace[slot].delays_ms for slot in range(slots)])
    assert not delays[:, own == 0].any()
    return (delays[:, own > 0] / own[own > 0]).T


@pytest.fixture
def folder(tmp_path):
    def folder(**files):
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode())
        return tmp_path

    return folder


@pytest.mark.parametrize(
    "text",
    [
        SERIES,
        "\ufeffProbe 7, latency\r\n\r\n" + SERIES.upper().replace("\n", "\r\n"),
        SERIES.replace(".", ","),
        SERIES.replace(";", ",").replace("-1", "timeout").replace("40", "0.04 s"),
        "RTT (s)\n0.01\n40ms\nNaN\n0.02\n",
        "rtt\n# A comment\n10\n40\n#N/A\n20\n",
        SERIES.replace("cp\n", "cp\ns;ms;-\n") + "Total;69;1\n",
    ],
)
def test_a_series_is_divided_by_its_median_and_a_lost_probe_repeats(folder, text):
    expected = [0.5, 2, 2, 1]
    source = folder(probe=text, README="Not data")
    for row in factors(source, 8):
        start = int(row.argmin())
        assert row[start : start + 4] == pytest.approx(expected)
    assert (factors(source / "probe", 8) == factors(source, 8)).all()


@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: "\ufeffSlice\r\n\r\n" + text.replace("\n", "\t\r\n"),
        lambda text: text.replace("\t", ";").replace(".", ","),
        lambda text: text.replace("\t", "  "),
        lambda text: text.replace("\t", ",").replace(".0", "e0"),
    ],
)
def test_matrices_are_slots_in_the_order_of_their_numbers(folder, saved):
    times = {"m1": (1, 3), "m2": (2, 0), "m10": (8, 9)}
    files = {name: saved(f"0\t{a}.0\n{b}.0\t0\n") for name, (a, b) in times.items()}
    rows = factors(folder(**files), 4, load_network("zoo:Abilene")).round(9)
    assert set(map(tuple, rows)) == {(0.5, 1, 4, 0.5), (0.5, 0.5, 1.5, 0.5)}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "the folder holds no RTT series"),
        ({"a": SERIES + "5;fast;0\n"}, "a: line 6: rtt: expected a number, not 'fast'"),
        ({"a": "t,rtt\n1,10,5\n"}, "a: line 2: 3 cells, but the header has 2"),
        ({"a": "rtt\n-1\n"}, "a: the column 'rtt' has no time above 0"),
        ({"a": SERIES, "b": "0 1\n1 0\n"}, "b: expected numbers under a header"),
        ({"a": "0 1\n1 0 2\n"}, "a: line 2: 3 cells, but a square matrix of 2 rows"),
        ({"a": "0 1\n1.1.1 0\n"}, "a: line 2: column 1: expected a number"),
        ({"a": "0 1\n1 0\n", "b": "0 1 1\n" * 3}, "b: the matrix has 3 rows, but that of a has 2"),
        ({"a": "0 0\n0 0\n"}, "no pair of nodes has a latency above 0"),
        ({"a": "0 x 1 1\n" + "1 1 1 1\n" * 3}, "a: line 1: column 2: expected a number, not 'x'"),
        ({"a": "0 1\n1 0\nEnd\n"}, "a: line 3: column 1: expected a number, not 'End'"),
        ({"a": "words\n"}, "a: expected a square matrix"),
    ],
)
def test_a_fault_is_named_with_its_place(folder, files, message):
    with pytest.raises(InputError, match=message):
        factors(folder(**files), 1)


@pytest.mark.parametrize(("limit", "value"), [("MAX_FOLDER_FILES", 1), ("MAX_FOLDER_MIB", 0)])
def test_a_folders_limits_come_before_any_file(folder, monkeypatch, limit, value):
    monkeypatch.setattr(loader, limit, value)
    with pytest.raises(InputError, match=f"more than the limit of {value}"):
        factors(folder(a="words", b="words"), 1)


def test_the_generator_is_seeded_labelled_and_readable_in_any_order():
    first, again, other = (load_trace("synthetic", DIAMOND, slots=9, seed=n) for n in (1, 1, 2))
    assert (first.synthetic, first.label) == (True, "synthetic (seed 1)")
    assert [first[n] for n in range(45)] == [again[n] for n in range(44, -1, -1)][::-1]
    assert first[3] != other[3]
    assert np.median(factors("synthetic", 1000)) == pytest.approx(1, abs=0.1)


def test_each_link_follows_a_seattle_pair(public_data):
    source = public_data / "traces" / "seattle"
    times = np.array([np.loadtxt(source / f"SeattleData_{n}") for n in range(1, 121)])
    pairs = times.reshape(120, -1).T
    pairs = pairs[pairs.any(axis=1)]
    relative = pairs / np.nanmedian(np.where(pairs > 0, pairs, np.nan), axis=1, keepdims=True)
    for row in factors(source, 120):
        assert (np.isclose(relative, row) | (pairs == 0)).all(axis=1).any()


def test_each_link_follows_a_ripe_atlas_series(public_data):
    source = public_data / "traces" / "ripe-atlas"
    series = [np.loadtxt(path, delimiter=";", skiprows=1, usecols=1) for path in source.iterdir()]
    relative = [rtt[rtt > 0] / np.median(rtt[rtt > 0]) for rtt in series]
    for row in factors(source, 20):
        assert any(np.isclose(row[:, None], one, rtol=1e-12).any(axis=1).all() for one in relative)
