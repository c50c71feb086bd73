"""An ordinary Flower app on scikit-learn's digits. The two lines marked "secure" are all that
blindsum adds. Run it in one process with: python app.py [FOLDER]
"""

import sys
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits
from torch import nn

from blindsum.strategies import SecureAggregation, secure_mod


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10))


def rows(context: Context, training: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """This node's share of the data, with every fifth row held out."""
    node, nodes = (int(context.node_config[key]) for key in ("partition-id", "num-partitions"))
    images, labels = (torch.tensor(part[node::nodes]) for part in load_digits(return_X_y=True))
    chosen = (torch.arange(len(labels)) % 5 > 0) == training
    return images[chosen].float() / 16, labels[chosen]


def received(message: Message) -> nn.Module:
    model = network()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    return model


def save(arrays: ArrayRecord, context: Context) -> None:
    folder = Path(str(context.run_config.get("out", "models")))
    folder.mkdir(parents=True, exist_ok=True)
    name = f"client-{context.node_config['partition-id']}.pt"
    torch.save(arrays.to_torch_state_dict(), folder / name)


client = ClientApp(mods=[secure_mod.configure(on_model=save)])  # secure
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    model, (images, labels) = received(message), rows(context, training=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for batch in torch.randperm(len(labels)).tensor_split(8):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        loss.backward()
        optimizer.step()
    metrics = MetricRecord({"loss": loss.item(), "num-examples": len(labels)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, (images, labels) = received(message).eval(), rows(context, training=False)
    accuracy = (model(images).argmax(1) == labels).float().mean().item()
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    strategy = SecureAggregation(FedAvg(), scheme="flashe")  # secure
    result = strategy.start(grid, ArrayRecord(network().state_dict()), num_rounds=5)
    for round_, metrics in result.evaluate_metrics_clientapp.items():
        print(f"Round {round_}: accuracy {metrics['accuracy']:.3f}")


if __name__ == "__main__":
    from blindsum.sim import LocalGrid

    settings = {"out": sys.argv[1] if len(sys.argv) > 1 else "models"}
    torch.manual_seed(0)
    with LocalGrid(client, clients=4) as grid:
        for context in grid.contexts:
            context.run_config.update(settings)
        server(grid, Context(1, 0, {}, RecordDict(), dict(settings)))
