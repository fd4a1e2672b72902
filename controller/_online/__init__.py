"""Online control: Algorithms 1 and 3 of Ji et al., "Online Scheduling of Federated Learning with
In-Network Aggregation and Flow Routing", and the policies that they are compared with.
"""

from fedswitch.controller._online._config import Config, load_config
from fedswitch.controller._online._controller import OnlineController
from fedswitch.controller._online._costs import Costs
from fedswitch.controller._online._decision import Decision

__all__ = ["Config", "Costs", "Decision", "OnlineController", "load_config"]
