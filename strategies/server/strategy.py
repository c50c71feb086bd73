"""The Flower strategy."""

import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, FedProx, Result, Strategy

from ...crypto.common import ConfigError
from ..common import MESSAGE_BYTES, check_flag, check_number, check_whole, log, unknown, view
from ..interface import Kind, PublicParameters, Transform, check_sharing
from ..model import Layout, Optimizer
from ..privacy import Privacy
from ..protocol import UNCOVERED_CALLS, File, Model, PeerList, RecordKeys, SessionConfig, registry
from ..transforms import NoisyCodec
from .checkpoint import Checkpointer
from .coordinator import Coordinator, Hooks, Outcome, Resumed, RoundRequest
from .membership import LAST_ATTEMPT
from .model_sync import ClientModelSync, ModelSync, ServerModelSync
from .secure_grid import SecureGrid
from .settings import ServerSettings, new_run
from .support import check_strategy

_Evaluate = Callable[[int, ArrayRecord], MetricRecord | None]

_NO_CHECKPOINT = (
    "checkpoint needs FedAvg, FedProx, FedAdam, FedYogi or FedAdagrad as they are, without "
    "share_model and without bfloat16 or complex tensors. Any other run keeps its state in its own "
    "strategy, which blindsum cannot save."
)


def _first_once(evaluate_fn: _Evaluate) -> _Evaluate:
    """A run that starts anew on a grid does not score its initial model a second time."""
    first: list[MetricRecord | None] = []

    def evaluate(number: int, arrays: ArrayRecord) -> MetricRecord | None:
        if not (number or first):
            first.append(evaluate_fn(number, arrays))
        return evaluate_fn(number, arrays) if number else first[0]

    return evaluate


class SecureAggregation(Strategy):
    """Runs a Flower strategy on secure sums. Every node needs `secure_mod`.

    Args:
        strategy: Any that can work from the clients' weighted mean. Where only the clients have
            the model, it must be FedAvg, FedProx, FedAdam, FedYogi or FedAdagrad as they are.
        scheme: A name from `blindsum list`, a mapping of `name` and settings, or your own class.
        min_clients: The smallest number of clients whose sum may be opened.
        insecure: Allow parameters below today's minimum.
        seed: Fixes sampling and stochastic rounding, and never a key.
        sparsity: The share of each tensor that a client leaves out of its upload.
        sparsity_warmup: The rounds over which that share grows.
        min_per_coordinate: Hold back a coordinate that fewer clients picked.
        buffers: Tensors that take the plain mean in place of the optimiser's step. Integer
            tensors and BatchNorm's running statistics always do.
        history: How many encrypted sums the server keeps for clients that missed rounds.
        peers: The sites' list of peers, or its lines. Other nodes are then left out of the run.
        rotate_every: The rounds after which everybody gets new keys.
        max_message_bytes: Reject a larger reply.
        transforms: Stages between training and the scheme. The nodes must allow their classes.
        share_model: Under a shared key, have the clients hand every mean to the server. The nodes
            must allow it too.
        checkpoint: A file that is written after every round, and from which `start` goes on.
        privacy: Differential privacy: a mapping of `unit` ("client" or "row"), `epsilon`, `delta`,
            `clip`, `honest` and `noise`, and for rows `sampling`, `batch_size` and `lr`.
        settings: The scheme's own settings, such as `bits`.
    """

    def __init__(
        self,
        strategy: Strategy,
        scheme: registry.Spec = "flashe",
        *,
        min_clients: int = 3,
        insecure: bool = False,
        seed: int | None = None,
        sparsity: float = 0.0,
        sparsity_warmup: int = 0,
        min_per_coordinate: int = 1,
        buffers: Collection[str] = (),
        history: int = 8,
        peers: PeerList | None = None,
        rotate_every: int | None = None,
        max_message_bytes: int = MESSAGE_BYTES,
        transforms: Iterable[Transform] = (),
        share_model: bool = False,
        checkpoint: File | None = None,
        privacy: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        check_strategy(strategy)
        check_whole("history", history, 1)
        check_flag("share_model", share_model)
        optimizer = Optimizer.of(strategy)
        self._checkpointer = (
            None if checkpoint is None else Checkpointer(checkpoint, strategy, seed)
        )
        seed = secrets.randbits(63) if seed is None else seed
        sparse = sparsity, sparsity_warmup, min_per_coordinate
        terms = PublicParameters(
            Layout(()), 1, min_clients, optimizer or Optimizer(), seed, *sparse
        )
        if wanted := Privacy.of(privacy):
            honest = max(min_clients, getattr(strategy, "min_train_nodes", 1))
            terms = terms._with_privacy(wanted.calibrated(1, honest))
        self._settings = own = ServerSettings.checked(
            scheme, settings, terms, insecure, transforms, peers, rotate_every, max_message_bytes
        )
        self._strategy, self._hooks = cast(FedAvg, strategy), Hooks()
        self._buffers, self._history, self._insecure = buffers, history, insecure
        self._costs: dict[int, MetricRecord] = {}
        self._sharing = share_model and own.scheme.clients_open
        # The five stock strategies are run by their formulas, so that clients or helpers can take
        # the step. Any other runs as it is, on a grid that gives it the mean.
        self._stock = optimizer is not None and not self._sharing
        if self._sharing:
            check_sharing(own.scheme, insecure)
        if not self._stock and self._checkpointer:
            raise ConfigError(_NO_CHECKPOINT)
        if not self._stock and (obstacle := self._obstacle()):
            raise ConfigError(
                f"{type(strategy).__name__} cannot run on secure sums here: {obstacle}."
            )

    def _obstacle(self) -> str | None:
        """Why the strategy cannot run as it is, on a `SecureGrid`."""
        scheme = self._settings.scheme
        if self._settings.terms.privacy:
            return UNCOVERED_CALLS
        if scheme.clients_open and not self._sharing:
            return (
                "it has its own way to configure or aggregate a round (as a subclass, or in "
                f"train_metrics_aggr_fn or evaluate_metrics_aggr_fn), and under {scheme.name} "
                'the server never has the model. Take scheme="committee", or set share_model=True '
                "here and in secure_mod.configure"
            )
        if self._settings.terms.sparsity or self._buffers:
            return "sparsity and buffers need one of the five stock strategies, without share_model"
        return None

    @property
    def costs(self) -> dict[int, MetricRecord]:
        """Each round's seconds and bytes in the last `start`, as in `SecureGrid.costs`."""
        return self._costs

    def summary(self) -> None:
        """Log the scheme, what the server sees, and the rules that the run breaks."""
        self._settings.summary(self._sharing)
        self._strategy.summary()

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
        **more: Any,
    ) -> Result:
        """As Flower's `Strategy.start`. Where only the clients have the model, `arrays` is empty.

        `more` goes to a strategy's own `start`.
        """
        check_whole("num_rounds", num_rounds, 0)
        check_number("timeout", timeout)
        if (every := self._settings.rotate_every) and num_rounds > every * LAST_ATTEMPT:
            raise ConfigError(
                f"A run can change its keys {LAST_ATTEMPT:,} times at most. Raise rotate_every."
            )
        configs: dict[Kind, ConfigRecord | None] = {
            "train": train_config,
            "evaluate": evaluate_config,
        }
        if privacy := self._settings.terms.privacy:
            if more:
                raise ConfigError(f"{UNCOVERED_CALLS}, and start takes no {next(iter(more))}.")
            privacy = privacy.calibrated(max(num_rounds, 1))
            self._settings.terms = replace(self._settings.terms, privacy=privacy)
        evaluate_fn = evaluate_fn and _first_once(evaluate_fn)
        # Arrays such as complex ones cannot be a stock run's model, but a grid can sum them.
        unusual = any(x.dtype.startswith(("bfloat", "complex")) for x in initial_arrays.values())
        if self._stock and not more and not (unusual and not self._obstacle()):
            result = self._run_stock(
                grid, initial_arrays, num_rounds, timeout, configs, evaluate_fn
            )
            if result is not None:
                return result
        if self._checkpointer:
            raise ConfigError(_NO_CHECKPOINT)
        # A strategy's own `start` may take fewer arguments, so it gets only those that were given.
        given = {f"{kind}_config": config for kind, config in configs.items() if config is not None}
        more |= given | ({"timeout": timeout} if timeout != 3600 else {})
        more |= {"evaluate_fn": evaluate_fn} if evaluate_fn else {}
        with self._secure_grid(grid) as secure:
            self._costs = secure.costs
            result = self._strategy.start(secure, initial_arrays, num_rounds, **more)
            secure.close(result.arrays if isinstance(result, Result) else None)
        return result

    def _secure_grid(self, grid: Grid) -> SecureGrid:
        own = self._settings
        secure = SecureGrid(
            grid,
            own.scheme,
            min_clients=own.terms.min_clients,
            insecure=self._insecure,
            seed=own.terms.seed,
            weighted_by_key=getattr(self._strategy, "weighted_by_key", "num-examples"),
            share_model=self._sharing,
            peers=own.peers,
            rotate_every=own.rotate_every,
            max_message_bytes=own.max_message_bytes,
            transforms=own.transforms,
        )
        secure._checked.append(self._strategy)
        return secure

    def _run_stock(
        self,
        grid: Grid,
        initial: ArrayRecord,
        rounds: int,
        timeout: float,
        configs: dict[Kind, ConfigRecord | None],
        evaluate_fn: _Evaluate | None,
    ) -> Result | None:
        """None if the first replies are not of the model's shape. The clients then keep them."""
        name, hidden = self._settings.scheme.name, self._settings.scheme.clients_open
        ways = 'Take scheme="committee", set share_model=True, or have the clients save it with'
        if evaluate_fn and hidden:
            raise ConfigError(
                f"evaluate_fn needs the model, and under {name} the server never has it. {ways} "
                "secure_mod.configure(on_model=...)."
            )
        self.summary()
        if hidden:
            text = "Under %s the server will have no model, so result.arrays stays empty. %s %s"
            log.warning(text, name, ways, "secure_mod.configure(on_model=...).")
        coordinator, first = self._coordinator(grid, initial, rounds, timeout)
        coordinator.transport.kind = next(iter(self._kinds), "train")
        self._costs = coordinator.transport.costs
        sync, hooks, result = coordinator.model_sync, self._hooks, Result()
        checkpointer = self._checkpointer
        flexible = type(hooks) is Hooks and not (self._obstacle() or checkpointer)

        def score(number: int) -> None:
            scores = (
                evaluate_fn(number, sync.model.record()) if evaluate_fn and sync.model else None
            )
            if scores is not None:
                result.evaluate_metrics_serverapp[number] = scores
            if checkpointer:
                checkpointer.save(coordinator, number, result)

        with closing(coordinator.membership):
            first = coordinator.membership.setup(first)
            if checkpointer:
                checkpointer.restore(sync, result, first, rounds)
            self._warn_of_noise(coordinator)
            hooks.after_setup(coordinator)
            score(first - 1)
            for number in range(first, rounds + 1):
                log.info("")
                log.info("[ROUND %s/%s]", number, rounds)
                if checkpointer and self._settings.terms.privacy:
                    checkpointer.begin(number)
                for kind in self._kinds:
                    request = self._request(number, kind, configs[kind])
                    request = replace(
                        request, may_differ=flexible and (number, kind) == (1, "train")
                    )
                    hooks.before_round(request)
                    outcome = coordinator.run_round(request)
                    if len(outcome.differing) >= self._settings.terms.min_clients:
                        log.warning(
                            "The replies are not of the model's shape, so the run starts anew."
                        )
                        return None
                    self._log(outcome, rounds)
                    hooks.after_round(outcome)
                score(number)
            coordinator.finish(trains=bool(rounds) and "train" in self._kinds)
            hooks.after_finish()
        self._complete(result, sync)
        if first <= rounds and "evaluate" in self._kinds and not result.evaluate_metrics_clientapp:
            log.warning(
                "No evaluation had a sum, so the result has no evaluation metrics. A mod that "
                "works on the update, such as LocalDpMod, belongs on @app.train(mods=[...])."
            )
        log.info("Final results:")
        for line in str(result).splitlines():
            log.info("\t%s", line)
        return result

    def _warn_of_noise(self, coordinator: Coordinator) -> None:
        terms = coordinator.membership.session.terms
        if not terms.privacy:
            return
        sampled = len(self._sample(1, "train", coordinator.membership.present()))
        for warning in NoisyCodec.of(self._settings.scheme, terms, sampled or 1).warnings():
            log.warning("%s", warning)
        log.warning("privacy withholds the clients' weights and metrics, so none evaluates.")

    @property
    def _kinds(self) -> list[Kind]:
        """The rounds under each number."""
        kinds: list[Kind] = ["train"] if self._settings.terms.privacy else ["train", "evaluate"]
        return [kind for kind in kinds if getattr(self._strategy, f"fraction_{kind}")]

    def _request(self, number: int, kind: Kind, config: ConfigRecord | None) -> RoundRequest:
        config = ConfigRecord({**(config or {}), "server-round": number})
        if kind == "train" and isinstance(self._strategy, FedProx):
            config["proximal-mu"] = self._strategy.proximal_mu
        following = (
            (number + 1, self._kinds[0]) if kind == self._kinds[-1] else (number, "evaluate")
        )
        select, upcoming = partial(self._sample, number, kind), partial(self._sample, *following)
        return RoundRequest(number, kind, config, select, upcoming)

    def _sample(self, number: int, kind: Any, present: list[int]) -> list[int]:
        fraction = getattr(self._strategy, f"fraction_{kind}")
        least = max(getattr(self._strategy, f"min_{kind}_nodes"), self._settings.terms.min_clients)
        random = np.random.default_rng([self._settings.terms.seed, number, int(kind == "evaluate")])
        order = random.permutation(len(present))[: max(int(len(present) * fraction), least)]
        return [present[index] for index in sorted(order)]

    def _log(self, outcome: Outcome, rounds: int) -> None:
        (number, kind, _), asked = outcome.turn, len(outcome.asked)
        if asked < (least := getattr(self._strategy, name := f"min_{kind}_nodes")):
            log.warning("Round %d has %d clients, and %s is %d.", number, asked, name, least)
        if kind == "train":
            log.info("Round %d of %d summed %d clients.", number, rounds, len(outcome.summed))

    def _complete(self, result: Result, sync: ModelSync) -> None:
        if sync.model:
            result.arrays = sync.model.record()
        for (number, kind), (metrics, notes) in sorted(sync.totals.items()):
            if kind == "train":
                noted = {f"blindsum-{name}": value for name, value in notes.items()}
                if privacy := self._settings.terms.privacy:
                    noted["blindsum-epsilon"] = privacy.spent(number)
                result.train_metrics_clientapp[number] = MetricRecord({**metrics, **noted})
            else:
                result.evaluate_metrics_clientapp[number] = metrics
        if clipped := sum(notes.get("clipped", 0) for _, notes in sync.totals.values()):
            log.warning(
                "%d values were clipped. The metric blindsum-clipped has each round's count, and "
                "`blindsum list %s` the settings that decide it.",
                clipped,
                self._settings.scheme.name,
            )

    def _coordinator(
        self, grid: Grid, initial: ArrayRecord, rounds: int, timeout: float
    ) -> tuple[Coordinator, int]:
        """With the first round that the server has not seen to its end."""
        arrays = {name: view(array) for name, array in initial.items()}
        if not arrays:
            raise ConfigError("initial_arrays is empty. It sets the model's tensors and weights.")
        for name in self._buffers:
            if name not in arrays:
                raise unknown("buffer", name, arrays)
        strategy, resumed, layout = (
            self._strategy,
            self._hooks.resumed,
            Layout.of(arrays, self._buffers),
        )
        run, model, first = resumed or Resumed(new_run(), Model.of(layout, arrays), 1)
        keys = RecordKeys(
            strategy.arrayrecord_key, strategy.configrecord_key, strategy.weighted_by_key
        )
        terms = replace(
            self._settings.terms, layout=layout, clients=self._settings.terms.min_clients
        )
        session = SessionConfig(
            run, 0, self._settings.scheme, terms, keys, self._settings.transforms
        )
        session.check_covered()
        if self._checkpointer:
            session, (run, model, first) = self._checkpointer.open(session, model)
            self._settings.terms = replace(self._settings.terms, seed=session.terms.seed)
        untrained = None if resumed or model.version else model
        lineage = self._checkpointer.lineage if self._checkpointer else None
        sync = (
            ClientModelSync(untrained, model.version, self._history, lineage)
            if self._settings.scheme.clients_open
            else ServerModelSync(model)
        )
        least = strategy.min_train_nodes, strategy.min_available_nodes
        return self._settings.coordinator(grid, session, sync, rounds, least, timeout), first

    def _only_start(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ConfigError(
            "A secure round takes several exchanges, so SecureAggregation runs only through its "
            "own start(). It cannot be wrapped in another strategy."
        )

    configure_train = aggregate_train = configure_evaluate = aggregate_evaluate = _only_start
