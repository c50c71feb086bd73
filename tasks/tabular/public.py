"""An encoding from public rows, so that a model's inputs give away nothing of the sites' own."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .columns import Columns
from .encoding import ColumnEncoding
from .new_rows import doubts
from .read import refuse
from .sites import SiteFile, undecided, unencodable, unlike
from .spellings import alike

_log = logging.getLogger("blindsum")


def _unusable(rows: Any, columns: Columns) -> Iterator[str]:
    if not len(rows):
        yield "it has no rows with a label."
        return
    for name in undecided(rows):
        yield f"column {name!r} is empty. Give it typical values."
    yield from unencodable(rows, columns, 1)


def public_encoding(path: Path, columns: Columns, files: Sequence[SiteFile]) -> ColumnEncoding:
    """The scales, categories and classes of the table at `path`, if the sites' `files` fit it."""
    label, public = columns.label, SiteFile(path)
    own = replace(columns, site=None, group=None)
    used = [x for x in files[0].rows(columns) if x not in (columns.site, columns.group)]
    spare = [name for name in public.cells(own).names if name not in used]
    rows = public.rows(replace(own, ignore=spare))
    if any(path.samefile(file.path) for file in files):
        refuse(["it is a site's own file. task.public needs rows that anybody may see."], path)
    refuse(_unusable(rows, columns), path)
    words = {name for name in rows if rows[name].dtype == object}
    sites = {
        file.path: file.rows(columns, words.intersection(undecided(file.rows(columns))))[used]
        for file in files
    }
    refuse(unlike({path: rows} | sites))
    classes = sorted(set(rows[label]))
    refuse(
        f"{file}: row {odd[0]} has the class {site[label][odd[0]]!r:.40}, which {path} lacks."
        for file, site in sites.items()
        if len(odd := site.index[~site[label].isin(classes)])
    )
    encoding = replace(
        ColumnEncoding.fit([rows.drop(columns=label)], classes, lambda only: [*only[0]]),
        class_names=[rows.attrs["labels"].get(name, name) for name in classes],
        units={name: rows.attrs["units"].get(name, "") for name in rows if name not in words},
        spellings=columns.spellings,
    )
    for name, texts in (encoding.categories | {label: classes}).items():
        for pair in alike(dict.fromkeys(texts, 1), 1):
            _log.warning("%s: column %r has %r and %r, which count as two.", path, name, *pair)
    for file, site in sites.items():
        for doubt in doubts(encoding, site, path.name):
            _log.warning("%s: %s", file, doubt)
    return encoding
