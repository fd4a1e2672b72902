"""The choices that fix a training run. The command line imports this before it needs NumPy."""

import math
from dataclasses import dataclass

from fedswitch._errors import InputError

MODELS = ("svm", "mlp")
SPLITS = ("even", "skewed")


@dataclass(frozen=True)
class TrainingSpec:
    model: str = "svm"
    split: str = "even"
    rounds: int = 20
    local_epochs: int = 2
    learning_rate: float = 0.3
    batch_size: int = 16
    seed: int = 0
    clients_per_round: int | None = None
    """None has every client train in every round."""

    def __post_init__(self) -> None:
        for name, known in (("model", MODELS), ("split", SPLITS)):
            if (value := getattr(self, name)) not in known:
                raise InputError(f"the {name} must be {' or '.join(known)}, not {value!r}")
        for name in ("rounds", "local_epochs", "batch_size", "clients_per_round"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name.replace('_', ' ')} must be at least 1, not {value}")
        if not 0 < self.learning_rate < math.inf:
            raise InputError(
                f"the learning rate must be finite and above 0, not {self.learning_rate}"
            )
        if self.seed < 0:
            raise InputError(f"the seed must be at least 0, not {self.seed}")
