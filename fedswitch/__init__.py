"""In-network aggregation for federated learning.

The public interface is the `fedswitch` command. Modules whose names start with an underscore are
private and change between releases.
"""
