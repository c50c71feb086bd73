"""LEAF's handwritten characters by writer, with the CNN of FLASHE's paper."""

import io
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..datasets import Corpus, Download, assemble, cached, data_folder, obtain, read_npz, reading
from ..interface import Arrays, Federation, Task, check_flag
from ..models import femnist_cnn
from ..training import Rows

TABLE = Download(
    "https://huggingface.co/datasets/flwrlabs/femnist/resolve/"
    "df739a2b09df2b5cc1ec93107659b9a9a8566487/data/train-00000-of-00001.parquet",
    1 << 30,
    "sha256:cdb389c8d41d5facab79a4a8d452724c30d9c629a1c1e0b1e9ae9de2c633522b",
)
_WRITERS = 3597


def _check(images: Any, labels: Any, owners: Any) -> Arrays:
    if images.dtype != np.uint8 or labels.ndim != 1 or images.shape != (len(labels), 28, 28):
        raise ValueError("it does not hold a 28x28 image of bytes for each label")
    if not np.isin(labels, range(62)).all():
        raise ValueError("its labels are not from 0 to 61")
    if len(owners) != len(labels):
        raise ValueError("it does not name a writer for each image")
    return {"images": images, "labels": labels.astype(np.int64), "owners": owners}


def _read_table(path: Path) -> Arrays:
    import pyarrow.parquet
    from PIL import Image

    with reading(path), pyarrow.parquet.ParquetFile(path) as file:
        columns = ["image", "writer_id", "character"]
        if not set(columns) <= set(file.schema_arrow.names):
            raise ValueError(f"it lacks one of the columns {', '.join(columns)}")
        pixels, labels, writers = bytearray(), [], []
        for batch in file.iter_batches(columns=columns):
            for row in batch.to_pylist():
                data = row["image"].get("bytes") if isinstance(row["image"], dict) else None
                if not data or row["writer_id"] is None:
                    raise ValueError(f"row {len(labels) + 1} lacks an image or a writer")
                with Image.open(io.BytesIO(data), formats=["PNG", "JPEG"]) as image:
                    if image.size != (28, 28):
                        raise ValueError(f"the image in row {len(labels) + 1} is not 28x28")
                    pixels += image.convert("L").tobytes()
                labels.append(row["character"])
                writers.append(row["writer_id"])
        images = np.frombuffer(pixels, np.uint8).reshape(-1, 28, 28)
        return _check(images, np.array(labels), np.unique(writers, return_inverse=True)[1])


def _read_sample(path: Path) -> Arrays:
    with reading(path):
        arrays = read_npz(path)
        counts, labels = arrays["counts"], arrays["labels"]
        if counts.dtype.kind not in "iu" or counts.ndim != 1 or counts.sum() != labels.size:
            raise ValueError("its counts do not add up to its number of labels")
        owners = np.repeat(np.arange(len(counts)), counts.astype(np.int64))
        return _check(arrays["images"], labels, owners)


def load(download: bool) -> Corpus:
    folder = data_folder() / "femnist"
    table, sample = folder / "train-00000-of-00001.parquet", folder / "femnist_400_writers.npz"
    if sample.exists() and not table.exists():
        arrays = _read_sample(sample)
    else:
        arrays = cached("femnist", [obtain(table, TABLE, download)], lambda: _read_table(table))
    writers, remark = len(np.unique(arrays["owners"])), None
    if writers < _WRITERS:
        remark = f"The data is a sample of FEMNIST: {writers:,} of {_WRITERS:,} writers."
    rows = Rows(torch.from_numpy(arrays["images"])[:, None], torch.from_numpy(arrays["labels"]))
    return Corpus.holding_out(rows, arrays["owners"], remark)


def build(
    federation: Federation, dropout_layers: bool, he_init: bool, download: bool, **settings: Any
) -> Task:
    check_flag("dropout_layers", dropout_layers)
    check_flag("he_init", he_init)
    model = partial(femnist_cnn, dropout_layers, he_init)
    return assemble(lambda: load(download), model, federation, **settings)
