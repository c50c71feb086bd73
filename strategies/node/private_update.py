"""What a client makes of its app's reply under `privacy`. Only what the noise covers is kept."""

from fractions import Fraction

import numpy as np
from flwr.app import ConfigRecord, MetricRecord

from ...crypto.common import ConfigError, InputError
from ..common import log
from ..interface import Update
from ..model import Arrays, Layout
from ..privacy import Privacy


def with_row_settings(config: ConfigRecord, privacy: Privacy | None) -> ConfigRecord:
    """The node sets these, so that the server cannot say one thing and account for another."""
    return ConfigRecord({**config, **privacy.row_settings}) if privacy else config


def private_update(
    privacy: Privacy, layout: Layout, arrays: Arrays, scores: MetricRecord, before: Arrays
) -> Update:
    """The weight is 1, the metrics are left out, and buffers do not change."""
    if any(scores.get(name) != value for name, value in privacy.row_settings.items()):
        raise ConfigError(
            "under privacy=row the train function must reply with a sum of clipped gradients, and "
            "repeat its config's privacy keys as metrics. See blindsum.tasks.clipped_gradients"
        )
    if privacy.unit == "row":  # A sum that is added to the model and taken off again loses bits.
        before = {name: np.zeros_like(array) for name, array in before.items()}
    layout.check(arrays)
    withheld = {tensor.name: before[tensor.name] for tensor in layout.tensors if tensor.buffer}
    try:
        values, *_ = layout.difference(arrays | withheld, before)
    except InputError as error:
        # The server would see a refusal, and the data decides whether there is one.
        log.error("This client sends only noise in this round: %s.", error)
        values = np.zeros(layout.count, layout.dtype)
    return Update(values, [Fraction(0)] * layout.counters, 1.0)
