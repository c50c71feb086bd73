"""What runs at each site. Its key, its peers and its role come from the SuperNode's settings."""

from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from blindsum.strategies import secure_mod

from . import task


def keep(arrays: ArrayRecord, context: Context) -> None:
    """Score the final model on this site's own rows, and save it where the site wants it."""
    weights, site = arrays["weights"].numpy(), int(context.node_config["partition-id"])
    score = task.accuracy(weights, task.rows(site, held_out=True))
    file = Path(str(context.node_config.get("model-file", "model.npz")))
    np.savez(file, weights=weights, accuracy=score)


app = ClientApp(mods=[secure_mod.configure(on_model=keep)])


@app.train()
def train(message: Message, context: Context) -> Message:
    data = task.rows(int(context.node_config["partition-id"]))
    weights, loss = task.train(message.content.array_records["arrays"]["weights"].numpy(), data)
    metrics = MetricRecord({"loss": loss, "num-examples": len(data[1])})
    content = RecordDict({"arrays": ArrayRecord({"weights": Array(weights)}), "metrics": metrics})
    return Message(content, reply_to=message)
