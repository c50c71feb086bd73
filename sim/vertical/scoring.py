"""A vertical model's scores, which take both parties."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from flwr.app import Context, Message

from ...strategies.cross_silo import (
    GUEST,
    Arrays,
    Party,
    PartyTable,
    Program,
    Protection,
    Relay,
    SecureBoost,
    Steps,
    VerticalLogreg,
    log_loss,
    scored_rows,
)

if TYPE_CHECKING:
    from ..engine import LocalGrid

Learner = VerticalLogreg | SecureBoost


def scores(logits: Any, labels: Any) -> dict[str, Any]:
    ranks, ones = pd.Series(logits).rank().to_numpy(), int(labels.sum())
    pairs = ones * (len(labels) - ones)  # AUROC is the share of these that are in order.
    return {
        "accuracy": float(np.mean((logits > 0) == labels)),
        "auroc": float(ranks[labels == 1].sum() - ones * (ones + 1) / 2) / pairs if pairs else None,
        "loss": log_loss(logits, labels) / len(labels),
    }


def scoring(party: Party, learner: Learner, table: PartyTable) -> Steps[dict[str, Any]]:
    """On the held-out rows. Only the guest gets the scores."""
    rows = scored_rows(party.model["rows"], learner.test_share, learner.seed)
    logits = yield from learner.logits(party, table.features[rows])
    return {} if logits is None else scores(logits, table.labels[rows])


def party_grid(parties: Sequence[Party], clients: int) -> "LocalGrid":
    """Any parties after the clients are arbiters."""
    from ..engine import LocalGrid

    def node(message: Message, context: Context) -> Message:
        return parties[int(context.node_config["partition-id"])](message, context)

    return LocalGrid(node, clients, ["arbiter"] * (len(parties) - clients), _strict=True)


def run_here(programs: Sequence[Program]) -> list[Party]:
    """The guest's and the host's programs in this process, with no RSA or Paillier."""
    parties = [Party(index, program, Protection(None)) for index, program in enumerate(programs)]
    with party_grid(parties, len(parties)) as grid:
        Relay(grid, grid.nodes, len(parties)).run_round()
    return parties


def score_jointly(
    learner: Learner, models: Sequence[Arrays], tables: Sequence[PartyTable]
) -> dict[str, Any]:
    def program(party: Party) -> Steps[None]:
        party.model = models[party.index]
        party.metrics = yield from scoring(party, learner, tables[party.index])

    return run_here([program, program])[GUEST].metrics
