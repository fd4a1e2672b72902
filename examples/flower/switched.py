"""A Flower app: softmax regression on scikit-learn's digits, shared out among the nodes."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits

from fedswitch.flower import InNetwork, in_network_mod

client = ClientApp(mods=[in_network_mod])
server = ServerApp()


def samples(context: Context, *, held_out: bool):
    images, labels = load_digits(return_X_y=True)
    rows = np.arange(context.node_config["partition-id"], len(labels), context.run_config["nodes"])
    rows = rows[-100:] if held_out else rows[:-100]
    return images[rows] / 16, labels[rows]


@client.train()
def train(message: Message, context: Context) -> Message:
    images, labels = samples(context, held_out=False)
    weights, biases = message.content["arrays"].to_numpy_ndarrays()
    for _ in range(50):
        errors = np.exp(images @ weights + biases)
        errors /= errors.sum(axis=1, keepdims=True)
        errors[np.arange(len(labels)), labels] -= 1
        weights -= images.T @ errors / len(labels)
        biases -= errors.mean(axis=0)
    metrics = MetricRecord({"num-examples": len(labels)})
    content = RecordDict({"arrays": ArrayRecord([weights, biases]), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    images, labels = samples(context, held_out=True)
    weights, biases = message.content["arrays"].to_numpy_ndarrays()
    accuracy = np.mean((images @ weights + biases).argmax(axis=1) == labels)
    metrics = MetricRecord({"accuracy": float(accuracy), "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    nodes, rounds = config["nodes"], config["rounds"]
    strategy = FedAvg(min_train_nodes=nodes, min_evaluate_nodes=nodes)
    strategy = InNetwork(strategy, config["listen"], multicast=config["multicast"])
    result = strategy.start(grid, ArrayRecord([np.zeros((64, 10)), np.zeros(10)]), rounds)
    accuracy = result.evaluate_metrics_clientapp[rounds]["accuracy"]
    np.savez(config["output"], *result.arrays.to_numpy_ndarrays(), accuracy=accuracy)
