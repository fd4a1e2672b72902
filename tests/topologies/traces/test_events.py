from dataclasses import replace

import pytest

from fedswitch._errors import InputError
from fedswitch.topologies._load import load_network
from fedswitch.topologies._traces import Conditions, load_trace, table

DIAMOND = load_network("diamond")
OWN = Conditions.of(DIAMOND)
HEADER = "slot,source,target,delay_ms\n"
FULL_HEADER = "slot,source,target,delay_ms,failed,budget,compute_cost\n"
CLEAN = HEADER + "1,s2,s1,5\n3,s4,s3,0.25\n"


@pytest.fixture
def load(tmp_path):
    def load(content, slots=4):
        path = tmp_path / "trace.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_trace(str(path), DIAMOND, slots=slots, seed=0)

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper(),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        "Delays, by slot\n,,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",5", ",5ms").replace("0.25", "250 µs"),
        CLEAN.replace("0.25", '"0,25"').replace("1,s2", "1.0,s2"),
        "Delay (ms),Src,Dst,Slot,note\n0.25,s3,s4,3,x\n5,s1,s2,1,y\n",
        "slot,source,target,latency\n1,s2,s1,5\n3,s4,s3,0.25\n",
        "slot,source,target,delay (s)\n1,s2,s1,0.005\n3,s4,s3,0.25ms\n",
        CLEAN + CLEAN,
        HEADER + "1,s2,s1,4\n1,s1,s2,6\n3,s4,s3,0.25\n",
    ],
)
def test_a_file_as_people_save_it(load, text):
    trace = load(text)
    # Out of order, and past the end.
    assert [trace[slot].delays_ms[:5] for slot in (2, 0, 99, 1)] == [
        (0, 5, 2, 1, 2),
        (0, 1, 2, 1, 2),
        (0, 5, 2, 1, 0.25),
        (0, 5, 2, 1, 2),
    ]
    assert not trace.synthetic


def test_failures_budget_and_compute_cost_hold_until_changed(load):
    trace = load(
        FULL_HEADER + "0,s2,s1,,yes,,\n1,s3,,,1,0,\n2,,,,,,2.5\n3,s1,s2,,0,4,\n3,s3,,,FALSE,,\n"
    )
    first = replace(OWN, failed_links={1})
    second = replace(first, failed_switches={"s3"}, budget=0)
    assert [trace[slot] for slot in range(4)] == [
        first,
        second,
        replace(second, compute_cost=2.5),
        replace(OWN, budget=4, compute_cost=2.5),
    ]


def test_what_is_assumed_gets_a_warning(load, caplog):
    load(CLEAN)
    assert not caplog.records
    load(CLEAN.replace("delay_ms", "delay_ms,budgte"), slots=9)
    assert "'budgte' is ignored; did you mean 'budget'" in caplog.text
    assert "it ends at slot 3" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\r\n", "the file is empty"),
        (CLEAN + "#REF!,s2,s1,6", "line 4: slot: expected a number, not '#REF!'"),
        ("1,s2,s1,5\n", "no header near the top"),
        (HEADER, "there are no rows under the header"),
        ("slot,source,target,ms\n1,s2,s1,5", "line 1: there is no column 'delay_ms'"),
        ("slot,source,target,delay,delay_us\n", "line 1: two columns are named 'delay_ms'"),
        (HEADER + "1,s2,s11,5", "line 2: target: diamond has no node 's11'; did you mean 's1'"),
        (HEADER + "1,s1,s4,5", "line 2: diamond has no link from 's1' to 's4'"),
        (HEADER + "1,s2,s1,", "line 2: the row has no value"),
        (HEADER + "1,s2,s1,-5", "line 2: delay_ms: -5 is not from 0"),
        (HEADER + "1,s2,s1,nan", "line 2: delay_ms: expected a number, not 'nan'"),
        (HEADER + "1,s2,s1,1e999", "line 2: delay_ms: '1e999' is too large"),
        (HEADER + "1,s2,s1,0,5", "line 2: there are more cells.*decimal comma needs quotes"),
        (HEADER + '1,s2,s1,"1,500"', "line 2: delay_ms: '1,500' is ambiguous"),
        (HEADER + "1.5,s2,s1,5", "line 2: slot: expected a whole number"),
        (CLEAN + "1,s2,s1,6", "line 4: delay_ms: line 2 gives 5 for the same slot"),
        (FULL_HEADER + "1,h1,,,1,,", "line 2: 'h1' is a host"),
        (FULL_HEADER + "1,s1,,,maybe,,", "line 2: failed: expected 1 or 0"),
        (CLEAN.encode() + b"\xe9", "line 4: not UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_place(load, content, message):
    with pytest.raises(InputError, match=f"trace.csv: {message}"):
        load(content)


def test_the_size_limit_comes_before_any_row(load, monkeypatch):
    monkeypatch.setattr(table, "MAX_FILE_MIB", 1)
    with pytest.raises(InputError, match="larger than the limit of 1 MiB"):
        load(HEADER + "nonsense\n" * 2**17)
