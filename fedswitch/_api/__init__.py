"""The public classes. `fedswitch` exports them, and docs/python.md describes them."""
