"""Rows that are dicts, and models in Hugging Face's manner, with no such library installed."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from blindsum.tasks import DataError, TorchTask
from blindsum.tasks.interface.task import Federation

ROWS = [{"ids": list(range(1, 3 + n // 4)), "label": n % 3} for n in range(12)]


def built(own, partition="iid"):
    return own._build(Federation(3, 0, {"name": partition, "labels": 1}, "cpu"), {})


def padded(rows, fill=0):
    return pad_sequence([torch.tensor(row["ids"]) for row in rows], True, fill)


def classes(rows):
    return {"ids": padded(rows), "label": torch.tensor([row["label"] for row in rows])}


def tokens(rows):
    return {"ids": padded(rows), "labels": padded(rows, -100)}


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Embedding(6, 4, padding_idx=0).bfloat16().requires_grad_(False)
        self.head = nn.Linear(4, 3, bias=False).bfloat16()

    def forward(self, ids):
        return self.head(self.base(ids).sum(1))


class NextToken(nn.Embedding):
    def forward(self, ids, labels=None):
        logits = super().forward(ids)
        loss = nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return SimpleNamespace(logits=logits, loss=loss)


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *args, **kwargs):
        return self.inner(*args, **kwargs)


def test_a_bfloat16_model_on_dict_rows_sends_and_saves_only_what_it_trains():
    model, own = Bag(), {"collate": classes, "save": lambda model: model.head.state_dict()}
    task = built(TorchTask(model, ROWS, ROWS, **own, optimizer="adamw"), "label")
    arrays = task.train(task.initial(), 1, 1).arrays
    batch = classes(ROWS[1::3])
    nn.functional.cross_entropy(model(batch["ids"]).float(), batch["label"]).backward()
    torch.optim.AdamW(model.head.parameters(), 0.1, weight_decay=0).step()
    assert {name: array.dtype for name, array in arrays.items()} == {"head.weight": np.float32}
    ((name, saved),) = task.export(arrays).items()
    assert (name, saved.tolist()) == ("weight", model.head.weight.tolist())
    right = model(padded(ROWS)).argmax(1) == classes(ROWS)["label"]
    assert task.score(arrays)["accuracy"] == right.sum().item() / 12


def test_arrays_reach_a_bfloat16_model_in_its_own_dtype():
    model, data = nn.Linear(2, 1).bfloat16(), (np.ones((3, 2)), np.full(3, 1.001))
    task = built(TorchTask(model, data, data))
    error = model(torch.ones(2).bfloat16()).item() - 1.001
    assert task.score(task.initial())["loss"] == pytest.approx(error**2, 1e-5)


@pytest.mark.parametrize("wrap", [lambda model: model, Wrapper])
def test_a_model_that_takes_labels_gives_its_own_loss_and_no_unshifted_accuracy(wrap):
    model = NextToken(6, 6)
    task = built(TorchTask(wrap(model), ROWS, ROWS, collate=tokens, batch_size=8))
    first, last = (model(**tokens(rows)).loss.item() for rows in (ROWS[:8], ROWS[8:]))
    assert task.score(task.initial()) == {"loss": pytest.approx((8 * first + 4 * last) / 12)}


def test_pairs_keep_their_labels_from_a_model_that_could_take_them():
    class Tagger(nn.Embedding):
        def forward(self, ids, labels=None):
            assert labels is None
            return super().forward(ids)

    pairs = [({"ids": torch.tensor([0, 1, 2])}, torch.tensor([0, 2, -100]))] * 3
    model = Tagger.from_pretrained(torch.eye(3), freeze=False)
    task = built(TorchTask(model, [pairs] * 3, pairs))
    assert task.score(task.initial())["accuracy"] == 0.5


def test_metrics_get_batches_of_different_lengths_as_one():
    seen, model = [], NextToken(6, 6)
    metrics = {"seen": lambda *pair: seen.append(pair) or 0}
    task = built(TorchTask(model, ROWS, ROWS, collate=tokens, metrics=metrics, batch_size=4))
    task.score(task.initial())
    ((outputs, targets),) = seen
    assert torch.equal(targets, padded(ROWS, -100))
    assert torch.equal(outputs[targets > 0], model.weight[targets[targets > 0]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"collate": lambda rows: {"ids": padded(rows)}}, "needs 'labels' or 'label', and has ids"),
        ({"collate": padded}, "collate must return a dict or a pair"),
        ({"collate": "pad"}, "collate must be a function"),
        ({"collate": classes, "save": lambda model: model}, "save must return a dict"),
        ({}, "fail on train"),
    ],
)
def test_a_batch_that_cannot_be_used_is_refused_before_training(settings, message):
    with pytest.raises(DataError, match=message):
        built(TorchTask(Bag(), ROWS[::4] * 2, ROWS[::4], **settings))


def test_the_guides_training_step_keeps_adams_moments_between_rounds():
    page = (Path(__file__).parents[3] / "docs/own-data.md").read_text("utf-8")
    code = re.search(r"(?s)```python\n(def step.*?)```", page)[1]
    names = {"nn": nn, "TorchTask": TorchTask, "x": np.ones((3, 3)), "y": np.full(3, 0.5)}
    exec(code, names)
    task, model = built(names["task"]), names["task"].model
    first = task.train(task.initial(), 0, 1)
    second = task.train(first.arrays, 0, 2, first.state)
    adam, local = torch.optim.Adam(model.parameters(), 0.1), SimpleNamespace(step=1, state={})
    for _ in range(2):
        names["step"](model, (torch.ones(1, 3), torch.tensor([0.5])), adam, local)
    np.testing.assert_allclose(second.arrays["weight"], model.weight.detach(), atol=1e-6)
