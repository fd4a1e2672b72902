"""One self-contained HTML file for a replay or a training."""

from fedswitch._report._replay import write_replay_report
from fedswitch._report._training import write_training_report

__all__ = ["write_replay_report", "write_training_report"]
