"""A Flower app with no line of blindsum's."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits

client = ClientApp()
server = ServerApp()


def own_rows(context: Context, held_out: bool) -> tuple[np.ndarray, np.ndarray]:
    images, labels = load_digits(return_X_y=True)
    site, sites = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    rows = np.arange(len(labels))[site::sites]
    rows = rows[(np.arange(len(rows)) % 5 == 0) == held_out]
    return images[rows] / 16, labels[rows]


@client.train()
def train(message: Message, context: Context) -> Message:
    (weights,), (x, y) = message.content["arrays"].to_numpy_ndarrays(), own_rows(context, False)
    for _ in range(20):
        chances = np.exp(x @ weights)
        errors = chances / chances.sum(axis=1, keepdims=True) - np.eye(10)[y]
        weights -= context.run_config["lr"] * x.T @ errors / len(y)
    records = {"arrays": ArrayRecord([weights]), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(records), reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    (weights,), (x, y) = message.content["arrays"].to_numpy_ndarrays(), own_rows(context, True)
    accuracy = float(np.mean((x @ weights).argmax(axis=1) == y))
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": len(y)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    strategy = FedAvg(min_available_nodes=4)
    initial, rounds = ArrayRecord([np.zeros((64, 10))]), int(context.run_config["rounds"])
    result = strategy.start(grid, initial, num_rounds=rounds)
    np.save("weights.npy", *result.arrays.to_numpy_ndarrays())
