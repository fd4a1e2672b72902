"""The controller as a long-running process."""
