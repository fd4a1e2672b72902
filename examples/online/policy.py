"""A policy of your own: hold rounds in cheap slots, and switch when five rounds repay it.

fedswitch replay diamond --trace examples/online/trace.csv --slots 12 \
    --policy oca,examples/online/policy.py:Thrifty
"""

from statistics import median


class Thrifty:
    def __init__(self):
        self.costs = []

    def __call__(self, slot):
        gain = slot.round_cost(slot.current) - slot.round_cost(slot.proposed)
        must_switch = len(slot.current) > slot.budget
        switch = must_switch or 5 * gain > slot.switching_cost(slot.proposed)
        aggregators = slot.proposed if switch else slot.current
        self.costs.append(slot.round_cost(aggregators))
        cheap = self.costs[-1] <= median(self.costs)
        return {"aggregators": aggregators, "aggregate": cheap and slot.rounds_left > 0}
