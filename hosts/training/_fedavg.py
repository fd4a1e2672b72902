"""The server's side of training. Under either solver it averages the clients' changes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from fedswitch._errors import InputError
from fedswitch.hosts._round import RoundRequest, RoundResult, RunRound
from fedswitch.hosts.training._data import Dataset, Samples
from fedswitch.hosts.training._divergence import require_finite
from fedswitch.hosts.training._models import Floats, features, make_model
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
    local_iterations_by_round: tuple[float, ...] = ()
    """Passes over the samples, as a mean over the round's clients weighted by sample count."""
    initial_accuracy: float = 0.0

    @property
    def accuracy(self) -> float:
        return self.accuracy_by_round[-1] if self.accuracy_by_round else self.initial_accuracy

    @property
    def rounds(self) -> int:
        return len(self.accuracy_by_round)


class Training:
    """A training that its caller drives, one round at a time. It ignores `spec.rounds`."""

    def __init__(
        self, run_round: RunRound, client_names: Sequence[str], dataset: Dataset, spec: TrainingSpec
    ) -> None:
        if (spec.clients_per_round or 0) > len(client_names):
            raise InputError(
                f"--clients-per-round is {spec.clients_per_round}, "
                f"but there are {len(client_names)} clients"
            )
        self._run_round = run_round
        self._names = client_names
        self._dataset = dataset
        self._fingerprint = dataset.train.fingerprint()
        self._spec = spec
        self._selection = generator(spec.seed, Stream.SELECTION)
        self._model = make_model(spec.model, dataset.train.pixels, dataset.classes)
        # Empty under FedAvg, and under DANE until a round has measured it.
        self._gradient = np.empty(0, np.float32)
        parameters = self._model.initial_parameters(generator(spec.seed, Stream.INITIAL_MODEL))
        accuracy = _accuracy(self._score(parameters), dataset.test)
        self._result = TrainingResult((), parameters, 0, 0.0, 0, (), accuracy)

    def result(self) -> TrainingResult:
        return self._result

    def step(
        self,
        local_accuracy: float | None = None,
        clients: Sequence[str] | None = None,
        local_iterations: int | None = None,
    ) -> RoundResult:
        """Run one round, and add the clients' changes, weighted by their sample counts.

        Whatever is None follows the spec. `local_iterations` is the exact number of passes, except
        that DANE stops earlier at a `local_accuracy` given with it. A round that fails leaves the
        model as it was.
        """
        before = self._result
        orders = self._orders(*self._spec.local_work(local_accuracy, local_iterations))
        chosen = self._draw_clients() if clients is None else clients
        sizes = self._model.tensor_sizes
        if orders.solver == "dane":
            sizes = [*sizes, *sizes, 1]
        payload = np.concatenate([before.parameters, self._gradient], dtype="<f4").tobytes()
        result = self._run_round(RoundRequest(chosen, sizes, payload, asdict(orders)))

        size = before.parameters.size
        change, gradient, passes = np.split(result.mean, [size, 2 * size])
        with np.errstate(over="ignore", invalid="ignore"):
            parameters = (before.parameters + change).astype(np.float32)
            scores = self._score(parameters)
        require_finite(parameters, orders)
        require_finite(scores, orders)
        iterations = round(float(passes[0]), 2) if passes.size else orders.local_iterations
        self._gradient = gradient.astype(np.float32)
        self._result = replace(
            before,
            accuracy_by_round=(*before.accuracy_by_round, _accuracy(scores, self._dataset.test)),
            local_iterations_by_round=(*before.local_iterations_by_round, iterations),
            parameters=parameters,
            server_link_bytes=before.server_link_bytes + result.server_link_bytes,
            upload_seconds=before.upload_seconds + result.upload_seconds,
            direct_bytes=before.direct_bytes + len(chosen) * 4 * sum(sizes),
        )
        return result

    def _orders(self, local_accuracy: float, local_iterations: int) -> Orders:
        spec = self._spec
        return Orders(
            round=self._result.rounds + 1,
            model=spec.model,
            classes=self._dataset.classes,
            solver=spec.solver,
            # JSON cannot hold NumPy's scalars, which a controller may well pass.
            local_accuracy=float(local_accuracy),
            local_iterations=int(local_iterations),
            learning_rate=spec.learning_rate,
            batch_size=spec.batch_size,
            seed=spec.seed,
            split=spec.split,
            clients=len(self._names),
            data=self._fingerprint,
        )

    def _draw_clients(self) -> list[str]:
        """In the order of the names."""
        count = self._spec.clients_per_round or len(self._names)
        draw = self._selection.choice(len(self._names), count, replace=False)
        return [self._names[index] for index in np.sort(draw)]

    def _score(self, parameters: Floats) -> Floats:
        images = self._dataset.test.images
        batches = np.split(images, range(_SCORING_BATCH, len(images), _SCORING_BATCH))
        return np.concatenate([self._model.scores(parameters, features(part)) for part in batches])


def train(
    run_round: RunRound,
    client_names: Sequence[str],
    dataset: Dataset,
    spec: TrainingSpec,
    *,
    progress: bool = True,
) -> TrainingResult:
    training = Training(run_round, client_names, dataset, spec)
    with tqdm(total=spec.rounds, desc="training", unit="round", disable=not progress) as bar:
        for _ in range(spec.rounds):
            training.step()
            bar.set_postfix_str(f"accuracy {training.result().accuracy:.1%}", refresh=False)
            bar.update()
    return training.result()


def _accuracy(scores: Floats, samples: Samples) -> float:
    return float(np.mean(scores.argmax(axis=1) == samples.labels))
