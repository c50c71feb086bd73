from .app_plan import AppPlan
from .attack import Attack
from .composition import (
    GROUPS,
    PACKAGE,
    Config,
    check_given,
    choices,
    compose,
    explained,
    keys,
    missing,
    offer_classes,
    own_hydra,
    parse,
    plain,
    swept_values,
)
from .older import with_later_settings
from .plan import CHECKS, Plan, complete
from .preflight import Problems, machine_memory, model_copies
from .sources import Sourced, is_own
from .study import ROUNDS, is_study, note_given, only_for_sgd, study_of

__all__ = [
    "CHECKS",
    "GROUPS",
    "PACKAGE",
    "ROUNDS",
    "AppPlan",
    "Attack",
    "Config",
    "Plan",
    "Problems",
    "Sourced",
    "check_given",
    "choices",
    "complete",
    "compose",
    "explained",
    "is_own",
    "is_study",
    "keys",
    "machine_memory",
    "missing",
    "model_copies",
    "note_given",
    "offer_classes",
    "only_for_sgd",
    "own_hydra",
    "parse",
    "plain",
    "study_of",
    "swept_values",
    "with_later_settings",
]
