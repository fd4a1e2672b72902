"""The report of a training."""

from pathlib import Path

from fedswitch._report._charts import chart
from fedswitch._report._drawing import draw
from fedswitch._report._file import check_path, save
from fedswitch._report._load import link_loads
from fedswitch._report._page import render
from fedswitch.controller._plan import Plan
from fedswitch.hosts.training._fedavg import TrainingResult
from fedswitch.hosts.training._spec import TrainingSpec
from fedswitch.topologies._network import Network


def write_training_report(
    path: str | Path,
    network: Network,
    plan: Plan,
    spec: TrainingSpec,
    result: TrainingResult,
    *,
    fabric: str,
    switch: str,
    data: Path | None = None,
) -> None:
    """Write a training as one HTML file. `data` is the data set's folder, or None for digits."""
    check_path(path := Path(path))
    accuracy = [result.initial_accuracy, *result.accuracy_by_round]
    passes = result.local_iterations_by_round
    varied = len(set(passes)) > 1
    charts = [chart("Test accuracy", [accuracy], along="round", unit="share", wide=not varied)]
    if varied:
        charts.append(chart("A client's passes over its samples", [passes], along="round", first=1))
    page = render(
        "training.html",
        network=network,
        plan=plan,
        spec=spec,
        result=result,
        fabric=fabric,
        switch=switch,
        data=str(data) if data else "scikit-learn's digits",
        charts=charts,
        drawing=draw(network, plan),
        loads=link_loads(network, plan),
    )
    save(path, page)
