"""The rows and the summary of a run, whether it trains a task or a Flower app."""

from abc import ABC, abstractmethod
from typing import Any

from ...strategies.interface import breaches, privacy_spent
from ..common import say
from ..config import AppPlan, Plan
from ..cost import Figures, Network, Usage, with_running_totals, with_total
from ..engine import BYTES, Projection, RoundResult, unasked_clipping
from ..records import run_summary
from ..reporting import tracking


class Job(ABC):
    def __init__(self, plan: Plan | AppPlan, network: Network, log: tracking.Log) -> None:
        self._config, self._scheme, self._terms = plan.config, plan.scheme, plan.terms
        self._network, self._log = network, log
        self._projected = False
        self._projection: Projection | None = None
        self._rows: list[Figures] = []
        self._setup: Figures | None = None
        self._warned = False  # Of clipping.
        self._label = f"{self._scheme.name} on {self._config['task']['name']}"

    @abstractmethod
    def _facts(self) -> dict[str, Any]:
        """The summary's `parameters`, `remark` and `device`, and any other key that differs."""

    def _figures(self, round_result: RoundResult, scores: Figures, fetches: int) -> Figures:
        outcome, usage = round_result.outcome, round_result.usage
        round_, rejected = outcome.turn.round, round_result.rejected
        for rejection in rejected:
            party, reason = rejection["party"], rejection["reason"]
            say(f"{self._label}: round {round_} goes on without {party}: {reason}")
        if outcome.skipped:
            say(f"{self._label}: round {round_} is skipped: {outcome.skipped}.")
        notes = round_result.report.notes if round_result.report else {}
        clipping = unasked_clipping(self._scheme, notes.get("clipped", 0))
        if clipping and not self._warned:
            self._warned = True
            say(f"{self._label}: in round {round_}, {clipping}")
        row = {
            "round": round_,
            **scores,
            "train_metrics": dict(round_result.report.metrics) if round_result.report else {},
            "skipped": outcome.skipped,
            "rejected": rejected,
            "clipped": 0,
            **notes,
            "fetches": fetches,
            "exchanges": round_result.exchanges,
            "helper_exchanges": round_result.helper_exchanges,
            "train_seconds": usage.training(outcome.summed),
            **self._costs(usage, len(outcome.asked), outcome.summed),
            "source": "projected" if self._projected else "measured",
        }
        if privacy := self._terms.privacy:
            row |= {"clipped": None, "epsilon": privacy.spent(round_)}
        if round_result.closing and round_result.deferred:  # Until then nobody has the final model.
            row["last_delivery"] = self._costs(round_result.closing, self._terms.clients, [])
        return self._timed([row])[0]

    def _timed(self, rows: list[Figures]) -> list[Figures]:
        parties = self._terms.clients, len(self._scheme.helpers())
        return with_running_totals(rows, self._network, *parties, before=self._rows)

    def _costs(self, usage: Usage, asked: int, summed: list[int]) -> Figures:
        figures = usage.figures(asked, summed)
        if self._projection:
            figures = self._projection.add_to(figures, len(summed), usage.sums / max(asked, 1))
        return {"asked": asked, "summed": len(summed), **with_total(figures)}

    def _summary(self, status: str) -> dict[str, Any]:
        cost = "projected" if self._projected else "measured"
        score = "measured" if self._scheme.exact else cost
        security: dict[str, Any] = {
            "insecure": breaches(self._scheme, self._terms),
            "threat_model": self._scheme.threat_model(),
            "privacy": privacy_spent(
                self._scheme, self._terms, len(self._rows), self._config.get("participation", 1)
            ),
        }
        return run_summary(
            status,
            self._config,
            self._rows,
            scheme=self._scheme.name,
            clients=self._config["clients"],
            helpers=len(self._scheme.helpers()),
            setup=self._setup,
            network=self._network.name,
            sample=self._projection.sample if self._projection else None,
            source=dict.fromkeys(("accuracy", "best_accuracy", "metrics"), score)
            | dict.fromkeys((*BYTES, "seconds", "cpu_seconds", "setup", "last_delivery"), cost),
            **security | self._facts(),
        )
