"""The embedded switch: p4c's JSON for BMv2, translated to Python once, behind P4Runtime.

It knows nothing of aggregation. docs/embedded-switch.md lists what it supports.
"""
