"""The `blindsum` command. It imports a command's module only when that command runs."""

import importlib
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import resources

from ...crypto.common import postponing_kernels
from ..common import output, say, verbatim, wrapped
from .exit_status import report

# For each command: its arguments and what it does. `NAME.py` offers `main(arguments)`.
_COMMANDS = {
    "run": (
        "[-m [objective=FIGURE]] [KEY=VALUE ...]",
        "Train under one scheme. -m sweeps over a,b,c values.",
    ),
    "compare": (
        "['schemes=[A,B]'] ['seeds=[0,1,2]'] [KEY=VALUE ...]",
        "Train under each scheme, then tabulate.",
    ),
    "audit": (
        "['schemes=[A,B]'] [inversion_steps=N] [KEY=VALUE ...]",
        "Show what each party can recover of the data.",
    ),
    "cost": ("DIR... [network=NET] [accelerator=CARD] [target=0.9]", "Project time and money."),
    "report": (
        "DIR... [out=DIR] [network=NET] [target=0.9] [x=SETTING] [y=FIGURE,...] [log=x,y]",
        "Write an HTML page, tables and charts.",
    ),
    "reproduce": ("[NAME...] [budget=paper] [out=DIR]", "Set our figures beside a paper's."),
    "check": ("scheme=NAME [scheme.KEY=VALUE ...]", "Test a scheme against the nine rules."),
    "list": (
        "[SCHEME] [scheme.KEY=VALUE ...]",
        "Show the choices, or one scheme's threat model, settings and paper.",
    ),
    "keys": ("new FILE site=NAME [role=ROLE] | show FILE | check PEERS", "Manage a site's key."),
    "predict": (
        "RUN TABLE out=FILE [decimal=MARK] [encoding=NAME] [columns=A,B] [host=TABLE] [id=COLUMN]",
        "Apply a study's or a vertical model to new rows.",
    ),
    "export": ("RUN out=APP [sites=N]", "Write a study or a vertical task as a Flower app."),
    "rehearse": (
        "APP [out=DIR] [data=DIR] [site_env=VENV] [sites=N] [helpers=ROLE,ROLE] [config=TOML]",
        "Run an app on a SuperLink and SuperNodes on 127.0.0.1, with TLS and pins.",
    ),
    "site": (
        "check|start APP [data=FILE] [key=FILE peers=FILE] [superlink=HOST:PORT ca=FILE] [out=DIR] "
        "[model=DIR] [port=N] [node=SETTINGS]",
        "Check a site's file and keys, or start its SuperNode for this app alone.",
    ),
    "bench": (
        "NAME [--quick] | round ['schemes=[A,B]'] [clients=N,N] [values=N,N] [dropout=0,0.1] "
        "[repeats=N] [insecure=true] [out=FILE]",
        "Time a cipher beside its peers, or any scheme's round with no training.",
    ),
}
_SLOW = ("run", "compare", "audit", "check", "bench", "reproduce")  # To load, before any message.
_RESUMING = ("run", "compare")
_EXAMPLES = """Examples:
  blindsum compare
  blindsum run task=fashion_mnist scheme=flashe rounds=20 out=outputs/first
  blindsum run -m scheme=plain,flashe clients=10,100 seed=0,1,2
  blindsum run scheme=flashe --cfg job        # every setting, with its value"""


def _help(commands: Sequence[str]) -> str:
    usage = [
        wrapped(line, indent)
        for name in commands
        for line, indent in (
            (f"  blindsum {name} {_COMMANDS[name][0]}", " " * len(f"  blindsum {name} ")),
            (f"      {_COMMANDS[name][1]}", " " * 6),
        )
    ]
    about = "Train one model under each secure-aggregation scheme, and see what each costs."
    settings = _settings() if commands == ["run"] else []
    return "\n".join([about, "", "Usage:", *usage, "", *settings, _EXAMPLES])


def _settings() -> list[str]:
    """Read from the text of config.yaml, since Hydra is slow to load and drops its comments."""
    configs = resources.files("blindsum.configs")
    text, rows = configs.joinpath("config.yaml").read_text("utf-8"), []
    for group, default in re.findall(r"(?m)^  - (\w+): (\w+)", text):
        options = sorted(file.name.removesuffix(".yaml") for file in (configs / group).iterdir())
        others = [option for option in options if option != default]
        rows.append((group, default, f"Or {', '.join(others)}."))
    rows += re.findall(r"(?m)^(\w+): (\S+)(?: # )?(.*)", text)
    lines = [wrapped(f"  {f'{key}={value}':<23}{about}", " " * 25) for key, value, about in rows]
    more = "--cfg job also shows a choice's own settings, such as scheme.bits and task.lr."
    return ["Settings, with their defaults:", *lines, "", more, ""]


def _dispatch(arguments: Sequence[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name in ("-h", "--help", "help") or (name in _COMMANDS and {"-h", "--help"} & set(rest)):
        verbatim(_help([name] if name in _COMMANDS else list(_COMMANDS)) + "\n")
        return 0
    if name == "--version":
        from importlib.metadata import version

        output(f"blindsum {version('blindsum')}")
        return 0
    if name not in _COMMANDS:
        from ...strategies.common import unknown

        raise unknown("command", name, _COMMANDS)
    if name in _SLOW and "flwr" not in sys.modules:
        say("Starting. The first run on a machine takes longer, since it compiles.")
    from .logs import showing_logs  # It imports Flower.

    # These two time kernels without a meter, which would have compiled them before it started.
    kernels = nullcontext() if name in ("bench", "reproduce") else postponing_kernels()
    with kernels, showing_logs(flower=name != "site"):
        return importlib.import_module(f".{name}", __package__).main(rest)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        return _dispatch(arguments)
    except KeyboardInterrupt:
        advice = " resume=true with the same out=DIR goes on from the checkpoint."
        say(f"blindsum: interrupted.{advice * any(x in _RESUMING for x in arguments[:1])}")
        return 130
    except Exception as error:
        if (status := report(error)) is None:
            raise
        return status
