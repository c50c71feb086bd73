"""Reads Sentiment140 and GloVe's Twitter vectors, whole or as samples."""

import csv
import gzip
import html
import io
import re
import unicodedata
import zipfile
from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..interface import Arrays, DataError
from ..training import Rows
from .corpus import Corpus
from .files import Download, cached, data_folder, obtain, read_npz, reading

TWEETS = Download(
    "https://cs.stanford.edu/people/alecmgo/trainingandtestdata.zip",
    81_363_704,
    "sha256:004a3772c8a7ff9bbfeb875880f47f0679d93fc63e5cf9cff72d54a8a6162e57",
)
GLOVE = Download(
    "https://nlp.stanford.edu/data/glove.twitter.27B.zip",
    2 << 30,
    "sha256:792af52f795d1a32c9842a3240f5f3fe5e941a8ff6df5eb0f9d668092ebc019c",
)
WIDTHS = (25, 50, 100, 200)
_MOST_WORDS = 40
_SAMPLE = "sent140_sample.csv.gz"
_TOKEN = re.compile(
    r"(?P<url>https?://\S+|www\.\S+)|(?P<user>@\w+)|(?P<number>\d+(?:[.,:]\d+)*)|(?P<hashtag>#)"
    r"|<[a-z]+>|[^\W\d_]+|\S"
)


def words(text: str) -> list[str]:
    """Lower-case words and signs, with GloVe's stand-ins for links, names, numbers and tags."""
    text = re.sub("['\u2019]", "", unicodedata.normalize("NFC", html.unescape(text)).lower())
    return [f"<{m.lastgroup}>" if m.lastgroup else m[0] for m in _TOKEN.finditer(text)]


def _records(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each tweet's user, its label as "0" or "1", and its text."""
    if path.suffix == ".zip":
        with (
            zipfile.ZipFile(path) as archive,
            archive.open("training.1600000.processed.noemoticon.csv") as raw,
        ):
            for line, row in enumerate(csv.reader(io.TextIOWrapper(raw, "latin-1", newline="")), 1):
                if len(row) != 6 or row[0] not in ("0", "4"):
                    raise ValueError(f"row {line} is not six fields that start with 0 or 4")
                yield row[4], "01"[row[0] == "4"], row[5]
        return
    with gzip.open(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = filter(any, csv.reader(file, strict=True))
        if next(rows, None) != ["user", "label", "text"]:
            raise ValueError("its first line is not user,label,text")
        for line, row in enumerate(rows, 2):
            if len(row) != 3 or row[1] not in ("0", "1"):
                raise ValueError(f"row {line} is not a user, a label of 0 or 1, and a text")
            yield row[0], row[1], row[2]


def _source(download: bool) -> Path:
    whole = data_folder() / "sent140" / "trainingandtestdata.zip"
    sample = whole.with_name(_SAMPLE)
    return sample if sample.exists() and not whole.exists() else obtain(whole, TWEETS, download)


def records(download: bool) -> list[tuple[str, str, str]]:
    """Each tweet's user, label and text, for a model with a tokeniser of its own."""
    with reading(path := _source(download)):
        return list(_records(path))


def _vectors(path: Path, width: int, wanted: Container[str]) -> dict[str, NDArray[np.float32]]:
    if path.suffix == ".npz":
        arrays = read_npz(path)
        names, table = arrays["words"], arrays["vectors"].astype(np.float32)
        if names.ndim != 1 or table.shape != (len(names), width):
            raise ValueError(f"it does not hold one vector of {width} numbers for each word")
        return {
            name: row for name, row in zip(names.tolist(), table, strict=True) if name in wanted
        }
    found = {}
    with zipfile.ZipFile(path) as archive, archive.open(f"glove.twitter.27B.{width}d.txt") as file:
        # As bytes, because one of the words is a character that Unicode counts as a line break.
        for line, text in enumerate(io.BufferedReader(file), 1):  # pyright: ignore
            word, _, numbers = text.partition(b" ")
            if (name := word.decode()) in wanted:
                found[name] = np.array(numbers.split(), np.float32)
                if len(found[name]) != width:
                    raise ValueError(f"line {line} does not hold a word and {width} numbers")
    return found


def _parse(tweets: Path, glove: Path, width: int) -> Arrays:
    """Word 0 is padding, with a vector of zeros. Words that GloVe lacks are left out."""
    seen: dict[str, int] = {}
    users: dict[str, int] = {}
    texts, labels, owners = [], [], []
    with reading(tweets):
        for user, label, text in _records(tweets):
            texts.append([seen.setdefault(word, len(seen)) for word in words(text)])
            labels.append(label == "1")
            owners.append(users.setdefault(user, len(users)))
        if not texts:
            raise ValueError("it holds no tweets")
    with reading(glove):
        vectors = _vectors(glove, width, seen)
        table = np.stack([np.zeros(width, np.float32), *vectors.values()])
        if not vectors or not np.isfinite(table).all():
            raise ValueError("it lacks finite vectors for the tweets' words")
    places = {seen[word]: place for place, word in enumerate(vectors, 1)}
    rows = np.zeros((len(texts), _MOST_WORDS), np.int32)
    for row, text in zip(rows, texts, strict=True):
        known = [places[word] for word in text if word in places][:_MOST_WORDS]
        row[: len(known)] = known
    return {"rows": rows, "labels": np.array(labels), "owners": np.array(owners), "vectors": table}


def load(width: int | None, min_tweets: int, download: bool) -> tuple[Corpus, Tensor]:
    """The tweets, and the vectors that their words index."""
    folder = data_folder() / "sent140"
    tweets, sample = _source(download), folder / _SAMPLE
    glove, narrow = folder / "glove.twitter.27B.zip", folder / "glove_twitter_25d_subset.npz"
    if not glove.exists():
        usable = narrow.exists() and width in (None, 25)
        glove = narrow if usable else obtain(glove, GLOVE, download)
    wide = width or (25 if glove == narrow else 100)
    arrays = cached(f"sent140_{wide}", [tweets, glove], lambda: _parse(tweets, glove, wide))
    owners, remarks = arrays["owners"], []
    counts = np.bincount(owners)
    kept = counts[owners] >= min_tweets
    if not kept.any():
        whole = f", or put {TWEETS.url} in {folder}" if tweets == sample else ""
        raise DataError(
            f"task.min_tweets={min_tweets} leaves no user: the most in {tweets.name} is "
            f"{counts.max()}. Lower it{whole}."
        )
    if tweets == sample:
        remarks.append(f"The data is a sample of Sentiment140: {len(owners):,} of 1.6M tweets.")
    if not kept.all():
        remarks.append(f"Only users with {min_tweets} tweets or more are kept.")
    if glove == narrow:
        remarks.append("The word vectors are a subset of GloVe, 25 wide.")
    rows = Rows(torch.from_numpy(arrays["rows"][kept]), torch.tensor(arrays["labels"][kept]).long())
    corpus = Corpus.holding_out(rows, owners[kept], " ".join(remarks) or None)
    return corpus, torch.from_numpy(arrays["vectors"])
