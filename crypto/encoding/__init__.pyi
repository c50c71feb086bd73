from . import slots, sparse
from .codec import MARGIN, EncodedUpdate, Floats, QuantizationGrid, magnitudes, tensors
from .fixed_point import (
    Integers,
    decode,
    encode,
    encode_factors,
    encode_reciprocals,
    magnitude,
    objects,
)
from .packing import PIECE, Pieces, Ring, RingSum, join, readable, split
from .sparse import Picks, Places, ScatteredRingSum, ScatteredSum

__all__ = [
    "MARGIN",
    "PIECE",
    "EncodedUpdate",
    "Floats",
    "Integers",
    "Picks",
    "Pieces",
    "Places",
    "QuantizationGrid",
    "Ring",
    "RingSum",
    "ScatteredRingSum",
    "ScatteredSum",
    "decode",
    "encode",
    "encode_factors",
    "encode_reciprocals",
    "join",
    "magnitude",
    "magnitudes",
    "objects",
    "readable",
    "slots",
    "sparse",
    "split",
    "tensors",
]
