"""One wandb run for each job. It gets settings and figures, and never a key, a row or a model."""

import itertools
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ...crypto.common import ConfigError, InputError
from ...strategies.common import check_choice
from ..common import environment, printable
from ..config import Config
from ..records import Run, make_folder, named_runs, storable

_COLUMNS = ("scheme", "status", "seed", "accuracy", "upload_bytes", "download_bytes")
_STAGES = ("train", "encrypt", "aggregate", "decrypt", "round")
_PRIVACY = ("unit", "epsilon", "delta", "trusts_server")
_AXES = {"by_bytes": "total_bytes", "by_time": "simulated_seconds"}
Log = Callable[[dict[str, Any]], None]
_used_ids: set[str] = set()


def mode(config: Config) -> str:
    # YAML and Hydra read off and false as a flag.
    chosen = "disabled" if config["wandb"] in (False, None, "off") else config["wandb"]
    check_choice("wandb", chosen, ("disabled", "offline", "online"))
    return chosen


@contextmanager
def tracking(config: Config, group: Path | None) -> Iterator[Log]:
    """Yields a function that logs a round. `group` is the folder of the job's sweep."""
    if (chosen := mode(config)) == "disabled":
        yield lambda row: None
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    folder = Path(config["out"]).resolve()
    if chosen == "online":
        with _wandb_run(config, group, Path(os.environ.get("WANDB_DIR", folder))) as log:
            yield log
        return
    # Tables wait for `wandb sync` in these, which are otherwise in the user's home.
    inside = dict.fromkeys(("WANDB_DATA_DIR", "WANDB_CACHE_DIR"), str(folder / "wandb"))
    with environment(**inside), _wandb_run(config, group, folder) as log:
        yield log


def _identity(group: Path | None) -> dict[str, Any]:
    """WANDB_RUN_ID names one run, so further jobs get ids that start with it."""
    if os.environ.get("WANDB_SWEEP_ID"):  # The agent sets the project and the id.
        if group:
            raise ConfigError("wandb agent has one id for a command. Use blindsum run, without -m.")
        return {}
    run_id = os.environ.get("WANDB_RUN_ID")
    if run_id and (group or run_id in _used_ids):
        run_id += f"-{secrets.token_hex(4)}"
    elif run_id:
        _used_ids.add(run_id)
    return {"project": os.environ.get("WANDB_PROJECT", "blindsum"), "id": run_id}


@contextmanager
def _wandb_run(config: Config, group: Path | None, files: Path) -> Iterator[Log]:
    import wandb

    chosen: Any = mode(config)
    folder, identity = Path(config["out"]), _identity(group)
    make_folder(folder)
    # Its monitors would be charged to the scheme, and they probe for cloud machines.
    settings = wandb.Settings(
        console="off",
        silent=chosen == "offline",
        disable_git=True,
        save_code=False,
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
    )
    try:
        tracked = wandb.init(
            **identity,
            dir=files.resolve(),
            name=printable(folder.resolve().name),
            group=printable(group.resolve().name) if group else None,
            config=storable(config),
            mode=chosen,
            reinit="create_new",
            settings=settings,
        )
    except wandb.Error as error:
        raise ConfigError(f"wandb={chosen} did not start: {error} Try wandb=offline.") from None
    # Of two patterns that fit a name wandb takes either, so the curves are named in full.
    tracked.define_metric("*", step_metric="round")
    for (prefix, axis), score in itertools.product(_AXES.items(), ("accuracy", "loss")):
        tracked.define_metric(f"{prefix}/{score}", step_metric=axis)
    failed = True
    try:
        yield lambda row: tracked.log(_entry(row))
        failed = False
    finally:
        try:
            with suppress(InputError):  # A job that failed early has no summary.
                summary = Run(folder)
                keys = (*_COLUMNS, "cpu_seconds", "source", "insecure")
                tracked.summary.update({key: summary.get(key) for key in keys})
                if privacy := summary.get("privacy"):
                    tracked.summary.update({f"privacy/{key}": x for key, x in privacy.items()})
                rows: Any = [_comparison(*named) for named in named_runs(group or folder).items()]
                times = (f"seconds.{stage}" for stage in _STAGES)
                columns: Any = ["run", *_COLUMNS, *times, "source", "score_source", "insecure"]
                columns += [f"privacy.{key}" for key in _PRIVACY]
                tracked.log({"comparison": wandb.Table(columns, rows)})
        finally:
            tracked.finish(exit_code=int(failed))


def _entry(row: dict[str, Any]) -> dict[str, Any]:
    entry = {}
    for key, value in row.items():
        nested = (
            {f"{key}/{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
        )
        entry |= {
            name: x for name, x in nested.items() if isinstance(x, int | float) or name == "source"
        }
    for name, score in (("accuracy", row["accuracy"]), ("loss", row["metrics"].get("loss"))):
        if score is not None:
            entry |= {f"{prefix}/{name}": score for prefix in _AXES}
    return entry


def _comparison(name: str, run: Run) -> list[Any]:
    times = [run["seconds"].get(stage) for stage in _STAGES]
    marks = [run["source"]["seconds"], run["source"]["accuracy"], "; ".join(run["insecure"])]
    spent = map((run.get("privacy") or {}).get, _PRIVACY)
    return [printable(name), *(run[key] for key in _COLUMNS), *times, *marks, *spent]
