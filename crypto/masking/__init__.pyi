from . import scalar_sum
from .falkor import KEY_BYTES, Masking, derive_seed, new_key
from .falkor_funnel import Funnel, read_upload
from .falkor_gpu import find_gpu
from .falkor_stream import SEED_BYTES, Stream
from .flashe import Census, Masks, Pad, expected_masks, terms
from .mac import VECTOR_PRIME, VectorTag
from .scalar_sum import MOST_CLIENTS

__all__ = [
    "KEY_BYTES",
    "MOST_CLIENTS",
    "SEED_BYTES",
    "VECTOR_PRIME",
    "Census",
    "Funnel",
    "Masking",
    "Masks",
    "Pad",
    "Stream",
    "VectorTag",
    "derive_seed",
    "expected_masks",
    "find_gpu",
    "new_key",
    "read_upload",
    "scalar_sum",
    "terms",
]
