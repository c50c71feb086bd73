"""Arrays without copies, beside Flower's own."""

import copy
import pickle

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from blindsum.strategies.common.arrays import ArrayView, as_bytes, view, view_record

ARRAYS = arrays.arrays(
    st.sampled_from(["<f4", ">f8", "i8", "bool", "c8"]),
    arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3),
).flatmap(lambda x: st.sampled_from([x, x.T]))


def same(a, b):
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(ARRAYS)
def test_a_view_reads_and_travels_as_flowers_own_array(values):
    stock = Array(values)
    for found in (view(stock), view(ArrayView(values)), ArrayView(values).numpy()):
        assert same(found, stock.numpy())
    assert stock == ArrayView(values)
    for twin in (copy.deepcopy(ArrayView(values)), pickle.loads(pickle.dumps(ArrayView(values)))):
        assert type(twin) is Array and twin == stock
    assert view_record({"w": values}) == ArrayRecord({"w": stock})


def test_nobody_changes_an_array_through_its_view():
    values = np.zeros(3)
    array = ArrayView(values)
    array.numpy()[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        view(array)[1] = 1
    array.data = Array(np.ones(3)).data
    assert not values.any() and array.numpy().all() and view(array).all()


def test_only_a_view_of_whole_bytes_in_their_order_is_not_copied():
    data = bytes(range(24))
    whole = np.frombuffer(data, np.uint16).reshape(3, 4)
    assert as_bytes(whole) is data
    for part in (whole.T, whole[::-1], whole[1:], np.broadcast_to(whole[0], (3, 4))):
        assert as_bytes(part) == part.tobytes()
