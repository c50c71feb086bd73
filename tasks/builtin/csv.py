"""The rows in a user's CSV or Parquet files: as a study's sites, or as a task for SGD."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..interface import DataError, Federation, Indices, Task, Total, partition
from ..study import MOST_INPUTS, Agreement, Site, Study, agree, clear_total, too_many_classes
from ..tabular import (
    MOST_CATEGORIES,
    ColumnEncoding,
    Columns,
    SiteFile,
    gather,
    public_encoding,
    site_files,
)


def load(settings: Mapping[str, Any]) -> "Tables":
    wanted = {"path": "FILE_OR_FOLDER", "label": "COLUMN"}
    if lacking := [f"task.{k}={v}" for k, v in wanted.items() if settings[k] in (None, "")]:
        raise DataError(f"task=csv needs {' and '.join(lacking)}.")
    path, columns = Path(str(settings["path"])).expanduser(), Columns.of(settings)
    tables = Tables.read(path, columns, settings["test_share"], settings["hidden"])
    if (public := settings.get("public")) is not None:
        tables.public = public_encoding(Path(str(public)).expanduser(), columns, tables.files)
    return tables


@dataclass(frozen=True, eq=False)
class Holding:
    """One site's rows: for each of its files, their numbers there, or None for all."""

    name: str
    parts: list[tuple[SiteFile, Any]]
    first: bool = True  # A shared file's rows without a label count at the first site.

    def rows(self, columns: Columns, text: Iterable[str]) -> Any:
        frames = [file.rows(columns, text) for file, _ in self.parts]
        if self.parts[0][1] is None:
            return frames[0]
        pairs = zip(frames, self.parts, strict=True)
        rows = pd.concat([frame[frame.index.isin(own)] for frame, (_, own) in pairs])
        rows.attrs = {
            key: {k: v for frame in frames for k, v in frame.attrs[key].items()}
            for key in ("units", "labels")
        }
        rows.attrs["unlabelled"] = self.first * sum(f.attrs["unlabelled"] for f in frames)
        return rows

    def site(self, study: Study) -> Site:
        return Site(study, self.name, self.rows)


@dataclass(eq=False, repr=False)
class Tables:
    files: list[SiteFile]
    rows: Any
    site_of: Any  # For each row, or None if `partition` divides them.
    columns: Columns
    test_share: float
    hidden: int | None
    public: ColumnEncoding | None = None  # It takes the place of the sites' own statistics.
    _agreed: list[Agreement] = field(default_factory=list)

    @classmethod
    def read(
        cls, path: Path, columns: Columns, test_share: float, hidden: int | None = None
    ) -> "Tables":
        files = site_files(path)
        return cls(files, *gather(path, columns, files), columns, test_share, hidden)

    @property
    def _sites(self) -> int | None:
        return None if self.site_of is None else len(set(self.site_of))

    @property
    def _data(self) -> object:
        return self.rows, self.site_of, *([self.public.to_array()] if self.public else [])

    def holdings(self, federation: Federation) -> list[Holding]:
        columns, files = self.columns, self.files
        if columns.site:
            names, sites = sorted(set(self.site_of)), [f.rows(columns)[columns.site] for f in files]
            numbers = [[site.index[site == name] for site in sites] for name in names]
        elif self._sites:
            return [Holding(file.path.name, [(file, None)]) for file in files]
        else:
            labels = pd.factorize(self.rows[columns.label], sort=True)[0]
            numbers = [[files[0].rows(columns).index[x]] for x in partition(labels, federation)]
            names = [f"client {client}" for client in range(federation.clients)]
        return [
            Holding(name, list(zip(files, own, strict=True)), name == names[0])
            for name, own in zip(names, numbers, strict=True)
        ]

    def agreement(self, study: Study, federation: Federation) -> Agreement:
        """What the sites would agree on, from clear sums: to check the files before a run."""
        if not (self._agreed and self._agreed[0].study == study):
            sites = [holding.site(study) for holding in self.holdings(federation)]
            self._agreed = [agree(study, partial(clear_total, sites))]
        return self._agreed[0]

    def split(self, labels: Indices, federation: Federation) -> tuple[list[Indices], Indices]:
        """Each client's training rows, and the test rows. No group is on both sides."""
        group, count = self.columns.group, len(labels)
        units = pd.factorize(self.rows[group])[0] if group else np.arange(count)
        names, sites = np.unique(self.site_of if self._sites else [0] * count, return_inverse=True)
        first = np.unique(units, return_index=True)[1]
        # Even steps along units in order of site and label keep the shares of both.
        chance = np.random.default_rng([federation.seed, count]).random(len(first))
        order = np.lexsort((chance, labels[first], sites[first]))
        held = np.empty(len(first), bool)
        held[order] = np.diff(np.floor(np.arange(len(first) + 1) * self.test_share)) > 0
        if self._sites:
            owners = np.where(held[units], -1, sites)
        else:
            kept, owner = np.flatnonzero(~held), np.full(len(first), -1)
            for client, own in enumerate(partition(labels[first][kept], federation)):
                owner[kept[own]] = client
            owners = owner[units]
        parts = [np.flatnonzero(owners == client) for client in range(federation.clients)]
        test = np.flatnonzero(owners < 0)
        problems = [
            f"Site {names[client] if self.columns.site else client + 1} has no rows left to "
            "train on. Give it more, take it away, or lower task.test_share."
            for client, rows in enumerate(parts)
            if not len(rows)
        ]
        if len(set(labels[test])) < 2:
            problems.append("The test rows hold fewer than two classes. Raise task.test_share.")
        if problems:
            raise DataError("\n".join(problems))
        return parts, test

    def _fit(self, sites: list[Any], classes: list[str], total: Total) -> ColumnEncoding:
        encoding = ColumnEncoding.fit(sites, classes, total)
        for agreed in self._agreed:
            spelt = dict(zip(agreed.classes, agreed.class_names, strict=True))
            encoding = replace(agreed.described(encoding), class_names=[spelt[x] for x in classes])
        return encoding

    def _build(self, federation: Federation, training: Mapping[str, Any], total: Total) -> Task:
        from ..training import Recipe, TableTask  # A regression needs no torch.

        label = self.columns.label
        classes = self.public.classes if self.public else sorted(set(self.rows[label]))
        labels = pd.Index(classes, object).get_indexer(self.rows[label])
        if not 2 <= len(classes) <= MOST_CATEGORIES:
            raise DataError(too_many_classes(label, len(classes)))
        parts, test = self.split(labels, federation)
        features = self.rows.drop(columns=[*self.columns.keys.values()])
        encoding = self.public or self._fit([features.iloc[x] for x in parts], classes, total)
        if not 0 < encoding.width * len(labels) <= MOST_INPUTS:
            raise DataError(
                f"The columns give {encoding.width:,} inputs for each of {len(labels):,} rows, and "
                f"there must be 1 to {MOST_INPUTS:,} in all. Change task.ignore."
            )
        inputs, recipe = encoding.apply(features), Recipe(**training)
        return TableTask(encoding, self.hidden, inputs, labels, parts, test, federation, recipe)
