"""What a site can find out about its own file before it joins a study."""

from pathlib import Path

from ...tasks.study import NameTable, Reading, Values, alike
from ...tasks.tabular import column_name, hint, quoted, refuse
from .client import own_site
from .settings import AppSettings


def check_file(settings: AppSettings, path: Path) -> str:
    """Describes the file, or raises a DataError with a line for each problem."""
    site, study = own_site(settings, path), settings.loaded()
    kinds = site.kinds()
    problems = [
        f"the study needs a column {name!r}. {hint(name, kinds)}"
        for name in settings.columns
        if name not in kinds
    ]
    for name, kind in kinds.items():
        if name not in settings.columns:
            problems.append(f"the study has no column {name!r}. Rename or delete it.")
        elif kind and kind != settings.columns[name]:
            problems.append(
                f"column {name!r} holds {kind}, and the study's {settings.columns[name]}."
            )
    refuse(problems, path)
    text = [name for name, kind in settings.columns.items() if kind == "text"]
    numbers = [name for name in settings.columns if name not in text]
    linear = study.model == "linear"
    reading = Reading(linear, text, numbers + [study.columns.label] * linear)
    # This is the site's own answer to the study's second question, so it meets the same checks.
    site.answer(Values(NameTable(), reading))
    rows, held = site.rows(reading)
    lines = [f"{path} has {len(rows):,} rows, of which {held.sum():,} are held out for the test."]
    label, classes = study.columns.label, [*map(column_name, settings.classes)]
    for name in [label] * (not linear) + text:
        counts = rows[name].value_counts().sort_index()
        lines.append(f"{name!r}: {', '.join(f'{x!r} ({n:,})' for x, n in counts.items())}")
        if pairs := alike(study, name, dict.fromkeys(counts.index, study.sites)):
            problems.append(
                f"column {name!r} has {' and '.join(map(repr, next(iter(pairs.items()))))}, which "
                "may be spellings of one value. Make them alike."
            )
    if not linear and len(odd := rows[label][~rows[label].isin(classes)]):
        problems.append(
            f"{quoted(odd)} is not among the study's classes, {', '.join(map(repr, classes))}. "
            "Correct it."
        )
    refuse(problems, path)
    return "\n".join(lines)
