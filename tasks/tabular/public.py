"""An encoding from public rows, so that a model's inputs give away nothing of the sites' own."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .columns import Columns
from .encoding import ColumnEncoding
from .new_rows import doubts
from .read import refuse
from .sites import SiteFile, oversized, undecided, unlike

_log = logging.getLogger("blindsum")


def public_encoding(path: Path, columns: Columns, files: Sequence[SiteFile]) -> ColumnEncoding:
    """The scales, categories and classes of the table at `path`, if the sites' `files` fit it."""
    label, others = columns.label, [name for name in (columns.site, columns.group) if name]
    rows = SiteFile(path).rows(
        replace(columns, site=None, group=None, ignore=[*columns.ignore, *others])
    )
    if any(path.samefile(file.path) for file in files):
        refuse(["it is a site's own file. task.public needs rows that anybody may see."], path)
    if not len(rows):
        refuse(["it has no rows with a label."], path)
    refuse((f"column {name!r} is empty. Give it typical values." for name in undecided(rows)), path)
    words = {name for name in rows if rows[name].dtype == object}
    sites = {
        file.path: file.rows(columns, words.intersection(undecided(file.rows(columns))))
        for file in files
    }
    refuse(unlike({path: rows} | {file: x.drop(columns=others) for file, x in sites.items()}))
    numeric = [name for name in rows if name not in words]
    refuse((problem for name in numeric for problem in oversized(name, rows[name])), path)
    classes = sorted(set(rows[label]))
    refuse(
        f"{file}: row {odd[0]} has the class {site[label][odd[0]]!r:.40}, which {path} lacks."
        for file, site in sites.items()
        if len(odd := site.index[~site[label].isin(classes)])
    )
    encoding = replace(
        ColumnEncoding.fit([rows.drop(columns=label)], classes, lambda own: [*own[0]]),
        class_names=[rows.attrs["labels"].get(name, name) for name in classes],
        units={name: rows.attrs["units"].get(name, "") for name in numeric},
        spellings=columns.spellings,
    )
    for file, site in sites.items():
        for doubt in doubts(encoding, site, path.name):
            _log.warning("%s: %s", file, doubt)
    return encoding
