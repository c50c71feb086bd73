"""What happens to an update before the cipher.

`pipeline` runs the stages on floats, of which `top_k` is one. `ranges` is the last stage, which
agrees on a step for each tensor and quantises. Under `privacy`, `noise` takes its place.
"""

from .noise import NoisyCodec
from .pipeline import Pipeline
from .ranges import ByTensor, Codec, Ranges, SecretRanges
from .scale import ScaleUpdate
from .top_k import IndexSets, TopK, kept_layout

__all__ = [
    "ByTensor",
    "Codec",
    "IndexSets",
    "NoisyCodec",
    "Pipeline",
    "Ranges",
    "ScaleUpdate",
    "SecretRanges",
    "TopK",
    "kept_layout",
]
