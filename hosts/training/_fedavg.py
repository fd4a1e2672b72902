"""The server's side of federated averaging (FedAvg)."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from fedswitch._errors import InputError
from fedswitch.hosts._round import RoundRequest, RunRound
from fedswitch.hosts.training._data import Dataset, Samples
from fedswitch.hosts.training._divergence import require_finite
from fedswitch.hosts.training._models import Floats, Model, features, make_model
from fedswitch.hosts.training._orders import Orders
from fedswitch.hosts.training._random import Stream, generator
from fedswitch.hosts.training._spec import TrainingSpec

# Bounds the memory that test images take as float32.
_SCORING_BATCH = 1024


@dataclass(frozen=True, eq=False)
class TrainingResult:
    accuracy_by_round: tuple[float, ...]
    """On the test set, from 0 to 1."""
    parameters: NDArray[np.float32]
    server_link_bytes: int
    upload_seconds: float
    direct_bytes: int
    """What direct float32 uploads would have sent: payload only, so a lower bound."""

    @property
    def accuracy(self) -> float:
        return self.accuracy_by_round[-1]

    @property
    def rounds(self) -> int:
        return len(self.accuracy_by_round)


def train(
    run_round: RunRound,
    client_names: Sequence[str],
    dataset: Dataset,
    spec: TrainingSpec,
    *,
    progress: bool = True,
) -> TrainingResult:
    """Each round adds the clients' changes to the model, weighted by their sample counts."""
    schedule = _choose_clients(client_names, spec)
    model = make_model(spec.model, dataset.train.pixels, dataset.classes)
    parameters = model.initial_parameters(generator(spec.seed, Stream.INITIAL_MODEL))
    orders = _first_orders(dataset, spec, len(client_names))
    accuracies = []
    server_link_bytes, upload_seconds, direct_bytes = 0, 0.0, 0
    with tqdm(total=spec.rounds, desc="training", unit="round", disable=not progress) as bar:
        for number, clients in enumerate(schedule, 1):
            orders = replace(orders, round=number)
            payload = parameters.astype("<f4").tobytes()
            result = run_round(RoundRequest(clients, model.tensor_sizes, payload, asdict(orders)))
            with np.errstate(over="ignore", invalid="ignore"):
                parameters = (parameters + result.mean).astype(np.float32)
                scores = _score(model, parameters, dataset.test)
            require_finite(parameters, orders)
            require_finite(scores, orders)
            accuracies.append(float(np.mean(scores.argmax(axis=1) == dataset.test.labels)))
            server_link_bytes += result.server_link_bytes
            upload_seconds += result.upload_seconds
            direct_bytes += len(clients) * len(payload)
            bar.set_postfix_str(f"accuracy {accuracies[-1]:.1%}", refresh=False)
            bar.update()
    return TrainingResult(
        tuple(accuracies), parameters, server_link_bytes, upload_seconds, direct_bytes
    )


def _first_orders(dataset: Dataset, spec: TrainingSpec, clients: int) -> Orders:
    return Orders(
        round=1,
        model=spec.model,
        classes=dataset.classes,
        local_epochs=spec.local_epochs,
        learning_rate=spec.learning_rate,
        batch_size=spec.batch_size,
        seed=spec.seed,
        split=spec.split,
        clients=clients,
        data=dataset.train.fingerprint(),
    )


def _choose_clients(names: Sequence[str], spec: TrainingSpec) -> Iterator[list[str]]:
    """Each round's clients, in the order of `names`."""
    count = spec.clients_per_round or len(names)
    if count > len(names):
        raise InputError(f"--clients-per-round is {count}, but there are {len(names)} clients")
    rng = generator(spec.seed, Stream.SELECTION)
    draws = (rng.choice(len(names), count, replace=False) for _ in range(spec.rounds))
    return ([names[index] for index in np.sort(draw)] for draw in draws)


def _score(model: Model, parameters: Floats, samples: Samples) -> Floats:
    batches = np.split(samples.images, range(_SCORING_BATCH, len(samples), _SCORING_BATCH))
    return np.concatenate([model.scores(parameters, features(images)) for images in batches])
