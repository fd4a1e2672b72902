"""The longest wait without progress. It stands alone so that `--help` needs no NumPy."""

from fedswitch._errors import InputError

DEFAULT_TIMEOUT_SECONDS = 60.0
MAX_TIMEOUT_SECONDS = 86_400.0


def check_timeout(seconds: float) -> None:
    if not 0 < seconds <= MAX_TIMEOUT_SECONDS:
        raise InputError(f"a time limit must be above 0 and at most {MAX_TIMEOUT_SECONDS:g} s")
