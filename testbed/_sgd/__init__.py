"""Runs the workers of asynchronous SGD on a fabric, or over the paper's ideal links."""
