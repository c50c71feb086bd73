"""The local grid's messages and their sizes, beside Flower's real serialisation."""

import gc
import weakref

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from hypothesis import given, settings
from hypothesis import strategies as st

from blindsum.sim import secure_mean
from blindsum.sim.engine import flower
from blindsum.strategies.protocol import Model

TEXT = st.text(max_size=3) | st.just("é" * 64)
LENGTHS = st.sampled_from([0, 1, 100, 127, 128, 16_370, 16_384, 2**21])
ARRAY = st.builds(
    Array,
    TEXT,
    st.lists(LENGTHS | st.just(-1), max_size=3).map(tuple),
    TEXT,
    LENGTHS.map(bytes),
)
RECORD = st.one_of(
    st.dictionaries(TEXT, ARRAY, max_size=3).map(ArrayRecord),
    st.dictionaries(TEXT, st.integers(-9, 2**40) | st.just([0.5]), max_size=2).map(MetricRecord),
    st.dictionaries(TEXT, TEXT | st.booleans() | st.binary(), max_size=2).map(ConfigRecord),
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(TEXT, RECORD, max_size=3), st.booleans())
def test_a_message_arrives_and_is_counted_as_if_it_had_been_serialised(records, fails):
    with flower.as_server(1):
        message = Message(RecordDict(records), 100, "train", group_id="3")
        message = Message(Error(2, "no"), reply_to=message) if fails else message
    data = flower.serialise(message)
    arrived, size = flower.transmit(message)
    assert (size, flower.serialise(arrived)) == (len(data), data)
    for record in () if fails else arrived.content.array_records.values():
        for array in record.values():
            array.data = b"changed"
        record["new"] = Array(np.zeros(1))
    assert flower.serialise(message) == data


@pytest.mark.parametrize("scheme", ["flashe", "committee"])
def test_no_model_outlives_a_round_until_garbage_is_collected(scheme, monkeypatch):
    models, made = [], Model.__init__
    monkeypatch.setattr(
        Model, "__init__", lambda self, *args: made(self, *args) or models.append(weakref.ref(self))
    )
    gc.disable()
    try:
        secure_mean(np.ones((4, 10)), scheme)
        assert models and not any(model() for model in models)
    finally:
        gc.enable()
