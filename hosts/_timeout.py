"""The longest wait without progress. It stands alone so that `--help` needs no NumPy."""

DEFAULT_TIMEOUT_SECONDS = 60.0
MAX_TIMEOUT_SECONDS = 86_400.0
