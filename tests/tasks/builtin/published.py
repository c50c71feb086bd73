"""Small files in each publisher's format, made from arrays and texts that a test can check."""

import csv
import gzip
import io
import pickle
import struct
import tarfile
import zipfile

import numpy as np

BATCHES = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
SPEECH = 'NA, "to be", or not to be: that is the question. ' * 12
TEXT = "First Citizen:\nBefore we proceed any further, hear me speak.\n" * 40
ROLES = {f"ROLE_{n}": " " * n + SPEECH[n:] for n in range(3)}
WORDS = ["<user>", "\x85", "good", "bad", "unused", "café", "dont"]
TWEETS = [
    (f"user{n // 4}", n % 2, ["@x BAD, bad", "don't café zzz good"][n % 2]) for n in range(40)
]


def images(count, *shape):
    return np.random.default_rng(count).integers(0, 256, (count, *shape), np.uint8)


def labels(count, classes=10):
    return (np.arange(count) % classes).astype(np.uint8)


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def idx_files():
    files = {}
    for split, count in (("train", 60), ("t10k", 20)):
        files[f"{split}-images-idx3-ubyte"] = idx(images(count, 28, 28))
        files[f"{split}-labels-idx1-ubyte"] = idx(labels(count))
    return files


def cifar_batch(count):
    return np.hstack([labels(count)[:, None], images(count, 3072)]).tobytes()


def tarred(files):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def cifar_files():
    return {f"cifar-10-batches-bin/{name}": cifar_batch(4) for name in BATCHES}


def cifar_pickles():
    batch = {"data": images(4, 3072), "labels": labels(4).tolist()}
    files = {name.removesuffix(".bin"): batch for name in BATCHES}
    files["batches.meta"] = {"label_names": list("abcdefghij")}
    return {f"cifar-10-batches-py/{name}": pickle.dumps(value) for name, value in files.items()}


def zipped(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return out.getvalue()


def npz(**arrays):
    np.savez(out := io.BytesIO(), **arrays)
    return out.getvalue()


def table(rows, **options):
    csv.writer(out := io.StringIO(), **options).writerows(rows)
    return out.getvalue()


def femnist_table(side=28):
    import pyarrow.parquet
    from PIL import Image

    rows = []
    for n, (pixels, label) in enumerate(zip(images(30, side, side), labels(30, 62), strict=True)):
        Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
        image = {"bytes": png.getvalue(), "path": None}
        rows.append({"image": image, "writer_id": f"f{n // 10}", "hsf_id": 0, "character": label})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), out := io.BytesIO())
    return out.getvalue()


def femnist_sample(**changes):
    arrays = {"images": images(30, 28, 28), "labels": labels(30, 62), "counts": [10, 10, 10]}
    return npz(**arrays | changes)


def role_rows():
    rows = [(r, t[n - 80 : n], t[n]) for r, t in ROLES.items() for n in range(80, len(t))]
    return [("character_id", "x", "y"), *rows]


def tweet_archive():
    rows = [(4 * label, 1, "a date", "NO_QUERY", user, text) for user, label, text in TWEETS]
    text = table(rows, quoting=csv.QUOTE_ALL).encode("latin-1")
    return zipped({"training.1600000.processed.noemoticon.csv": text})


def tweet_sample(rows=TWEETS):
    return gzip.compress(table([("user", "label", "text"), *rows]).encode())


def glove_archive(width=100):
    """Every number in a word's vector is that word's place in WORDS."""
    text = "".join(f"{word}{f' {n}.0' * width}\n" for n, word in enumerate(WORDS))
    return zipped({f"glove.twitter.27B.{width}d.txt": text})


def glove_subset():
    return npz(words=WORDS, vectors=np.arange(len(WORDS))[:, None] * np.ones(25, np.float32))
