"""What one round costs at a model's real size, and what that comes to until it converges."""

import json
import math
import statistics
import time
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ...strategies.interface import PublicParameters, Scheme, breaches
from ...strategies.model import Layout, Tensor
from ...strategies.protocol import registry
from ...tasks.interface import Federation
from ...tasks.training import Recipe, Rows, Supervised
from ..config import Config, Plan, compose
from ..cost import Accelerator, Figures, Network, round_cost, with_total
from ..engine import BYTES, Projection, in_turns, one_round
from ..reporting import MEASURED, PAPER, PROJECTED
from . import curves
from .experiment import Case
from .store import Result, Store

_TERMS = ("clients", "min_clients", "sparsity")
_BATCH = 128


def model(store: Store, case: Case) -> dict[str, Any]:
    """A task's tensors, the steps in its largest client's epoch, and the seconds of a step.

    That client's round is timed: an epoch, or `task.steps` if the case sets it.
    """
    chosen = {k: v for k, v in case.items() if k.startswith("task") or k in ("clients", "device")}
    config, architecture = _composed(json.dumps(chosen)), case.get("architecture")

    def work() -> dict[str, Any]:
        task = _on_noise(architecture, config) if architecture else Plan.of(config).rehearsal()
        assert isinstance(task, Supervised)
        initial = task.initial()
        largest = max(range(config["clients"]), key=task._lengths)
        epoch, timed = task._lengths(largest)
        task.warm_up()
        # A recipe's images may grow through its cycle, so a round of each size is timed.
        sizes, cycle = len(config["task"].get("sides") or [0]), config["task"].get("cycle") or 0
        start = time.perf_counter()
        for part in range(sizes):
            task.train(initial, largest, 1 + math.ceil(cycle * part / sizes))
        return {
            "step": (time.perf_counter() - start) / timed / sizes,
            "steps": epoch,
            "tensors": Layout.of(initial, task.buffers).tensors,
            "remark": task.remark,
        }

    return store.measure(f"steps-{architecture or case['task']}", config, work)


def _on_noise(architecture: str, config: Config) -> Supervised:
    """One of torchvision's networks, with a minibatch of random images of CIFAR-10's shape."""
    from torchvision.models import get_model

    recipe, clients = Recipe(lr=0.01, batch_size=_BATCH), config["clients"]
    rows = Rows(torch.rand(_BATCH, 3, 32, 32), torch.arange(_BATCH) % 10)
    federation = Federation(clients, config["seed"], {}, str(config["device"]))
    parts, build = [np.arange(_BATCH)] * clients, partial(get_model, architecture, num_classes=10)
    return Supervised(build, rows, rows, parts, federation, recipe)


@cache
def _composed(settings: str) -> Config:
    return compose([], json.loads(settings))


def _vector(count: int) -> Layout:
    return Layout((Tensor("update", (count,), "float32", False),))


def _round_figures(store: Store, scheme: Scheme, terms: PublicParameters, case: Case) -> Figures:
    """The median of real rounds on normal random updates. Each loses its own choice of clients."""
    repeats, lost = case.get("repeats", 1), round(case.get("dropout", 0) * terms.clients)

    def once(rng: np.random.Generator) -> Figures:
        def draw(t: Tensor) -> Any:
            return np.asarray(rng.standard_normal(t.shape, np.float32) / 100, t.dtype)

        # Only under sparsity does a cost depend on the values.
        distinct = terms.clients if terms.sparsity else 1
        updates = [{t.name: draw(t) for t in terms.layout.tensors} for _ in range(distinct)]
        absent = rng.permutation(terms.clients)[:lost].tolist()
        everyone = updates * (terms.clients // distinct)
        return one_round(scheme, terms, everyone, [1] * terms.clients, absent)[2]

    def work() -> Figures:
        rng = np.random.default_rng(terms.seed)
        return _median([once(rng) for _ in range(repeats)])

    label = f"{scheme.name}-{terms.layout.count}" + "-clear" * terms.projected
    settings = [registry.describe(scheme), terms._to_packet(), terms.projected, repeats, lost]
    return store.measure(label, settings, work)


def _median(items: list[Any]) -> Any:
    if isinstance(items[0], dict):
        return {key: _median([item[key] for item in items]) for key in items[0]}
    return statistics.median(items)


def _costs(
    store: Store, scheme: Scheme, terms: PublicParameters, case: Case
) -> tuple[Figures, Result | None]:
    """A real round, or one with clear sums plus what the cipher added to a sample's round."""
    if (most := case.get("clear_sample", math.inf)) < terms.layout.count:
        figures, sample = _costs(store, scheme, replace(terms, layout=_vector(most)), case)
        sample = sample or costs(figures, MEASURED, terms.clients).add(MEASURED, {"values": most})
        return _scaled(figures, terms.layout.count / most), sample
    block = scheme.block(replace(terms, sparsity=0.0))
    size, count = block.values if block else 1, terms.layout.count
    sample = math.ceil((case.get("sample") or count) / size) * size
    if sample >= count:
        return _round_figures(store, scheme, terms, case), None
    small = replace(terms, layout=_vector(sample))
    real = _round_figures(store, scheme, small, case)
    clear, whole = (
        _round_figures(store, scheme, replace(t, projected=True), case) for t in (small, terms)
    )
    projection = Projection.scale_up(scheme, terms.clients, [real], clear, sample, count, size)
    figures = projection.add_to(whole, terms.clients, fetched=1) | {"setup": real["setup"]}
    return figures, costs(real, MEASURED, terms.clients).add(MEASURED, {"values": sample})


def _scaled(figures: Figures, factor: float) -> Figures:
    """A dense round's work and traffic grow in step with its values, and its set-up does not."""
    seconds = {stage: spent * factor for stage, spent in figures["seconds"].items()}
    sizes = {name: figures[name] * factor for name in (*BYTES, "helper_bytes")}
    return figures | sizes | {"seconds": seconds}


def costs(figures: Figures, source: str, clients: int) -> Result:
    """The figures of a round, or of a run's mean round."""
    seconds, both = figures["seconds"], sum(figures[name] for name in BYTES)
    sums = {
        "cipher": seconds["encrypt"] + seconds["decrypt"],
        "client": seconds["encrypt"] + seconds["decrypt"] + seconds["train"],
        "server_offline_each": seconds["server_offline"] / clients,
        "client_bytes": both,
        "all_bytes": both * clients,
        "setup": figures["setup"]["seconds"],
    }
    sizes = {name: figures[name] for name in (*BYTES, "helper_bytes")}
    return Result().add(source, seconds | sizes | sums)


def one(store: Store, case: Case) -> Result:
    """The kind `round`. With a task it has a training time, and with a network a timeline."""
    curve = curves.named(case["curve"]) if "curve" in case else None
    if curve:
        case = case | {key: value for key, value in curve.settings.items() if key[:4] == "task"}
        case.pop("task.precision", None)  # Most CPUs would only emulate bfloat16, and slowly.
    settings = {key: value for key, value in case.items() if key.startswith("scheme.")}
    scheme = registry.build(case["scheme"], settings)
    task = model(store, case) if "task" in case or "architecture" in case else None
    if task:
        layout = Layout(
            tuple(Tensor(n, tuple(shape), *more) for n, shape, *more in task["tensors"])
        )
    else:
        layout = _vector(case["values"])
    terms = PublicParameters(layout, **{key: case[key] for key in (*_TERMS, "seed") if key in case})
    figures, sample = _costs(store, scheme, terms, case)
    result = costs(figures, PROJECTED if sample else MEASURED, terms.clients)
    if sample:
        result.sample, result.spared = sample, in_turns(figures["seconds"], terms.clients)
    result.add(MEASURED, {"plain_bytes": layout.count * layout.dtype.itemsize})
    if broken := [rule for rule in breaches(scheme, terms) if rule.startswith("rule 9")]:
        result.notes.append(f"{scheme.name} breaks {'; '.join(broken)}.")
    train, rounds = 0.0, None
    if task:
        steps = task["steps"] if case.get("round") == "epoch" else 1
        source = MEASURED if steps == 1 or "task.steps" not in case else PROJECTED
        if curve:
            steps, source, rounds = case["task.steps"], MEASURED, curve.figures["rounds"]
            result.add(MEASURED, {"epochs": rounds * steps / task["steps"]})
            result.notes.append(
                f"{case['task']} takes the {rounds:g} rounds of {steps} minibatches in which its "
                f"kept curve reached {curve.figures['accuracy']:.1%}."
            )
        elif "epochs" in case:
            rounds = case["epochs"] * (task["steps"] // steps)
            result.add(PAPER, {"epochs": case["epochs"]})
        train = task["step"] * steps
        result.add(source, {"train": train})
        result.notes += filter(None, [task["remark"]])
    if task or case.get("timeline"):
        row = with_total(figures | {"seconds": figures["seconds"] | {"train": train}})
        # A scheme with a codec agrees on ranges first.
        exchanges = 2 if scheme.sum_bits(terms.clients) or terms.sparsity else 1
        row |= {"asked": terms.clients, "summed": terms.clients, "exchanges": exchanges}
        _timeline(result, row, case, rounds, registry.describe(scheme).get("key_bits"))
    return result


def _timeline(
    result: Result, row: Figures, case: Case, rounds: float | None, key_bits: int | None
) -> None:
    network, clients = Network.load(case["network"]), row["asked"]
    if case.get("accelerator"):
        row = Accelerator.load(case["accelerator"]).apply(row, key_bits)
        result.add(PROJECTED, {name: row["seconds"][name] for name in ("encrypt", "decrypt")})
    cost = round_cost(row, network, clients, 0)
    waiting = sum(cost.stages[name] for name in ("download", "upload", "idle"))
    transfer = cost.stages["download"] + cost.stages["upload"]
    result.add(PROJECTED, {"round": cost.seconds, "idle": waiting, "transfer": transfer})
    if rounds:
        each = {
            "time": cost.seconds,
            "client_bytes": cost.traffic_bytes / clients,
            "all_bytes": cost.traffic_bytes,
            "machine_usd": cost.machine_usd,
            "egress_usd": cost.egress_usd,
            "usd": cost.usd,
        }
        result.add(PROJECTED, {name: value * rounds for name, value in each.items()}, "total_")
        result.notes.append(f"Prices: {network.prices}.")
    result.notes.append(f"Network: {network.name}.")
