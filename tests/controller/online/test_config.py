import pytest

from fedswitch._errors import InputError
from fedswitch.controller._online import Config, load_config


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "weights.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "delay_weight = 0.5\nupdate_mb = 20",
        "\ufeff# Ours\r\n\r\nDelay-Weight = 5e-1 \r\nUPDATE_MB = '20'\r\n",
        '{"delay_weight": 0.5, "update_mb": 20, "target_accuracy": null}',
    ],
)
def test_files_as_people_save_them(load, text):
    assert load(text) == Config(delay_weight=0.5, update_mb=20)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\ndelay_wieght = 1", "line 2: delay_wieght: unknown key; did you mean 'delay_weight'"),
        ("laziness = -1", "line 1: laziness: it should be greater than or equal to 0, not -1"),
        ("laziness = nan", "line 1: laziness: it should be a finite number"),
        ("laziness = true", "line 1: laziness: expected a number"),
        ("laziness = '0,5'", "line 1: laziness: it should be a valid number, not '0,5'"),
        ("max_local_accuracy = 1", "line 1: max_local_accuracy: it should be less than 1"),
        ('{"laziness": 1, "Laziness": 2}', "line 1: laziness: it is given twice"),
        ("round_share = 1\ntarget_accuracy = 0.1", "line 1: round_share: it does not apply"),
        ("laziness: 1", ".*line 1.*expected TOML lines"),
        ("laziness = 1".encode("utf-16"), "line 1: not UTF-8"),
        pytest.param('{"a":' + "[" * 100_000, "it is nested too deeply", id="deep"),
        pytest.param("#" * (2**20 + 1), "the file is larger than the limit of 1 MiB", id="large"),
    ],
)
def test_a_fault_is_named_with_its_place(load, content, message):
    with pytest.raises(InputError, match=f"weights.toml: {message}"):
        load(content)


def test_an_empty_file_gets_a_warning(load, caplog):
    assert load("") == Config()
    assert "it sets nothing" in caplog.text
