"""`blindsum audit`."""

from collections.abc import Sequence

from ..auditing import audit
from ..common import output
from ..records import AUDIT, PICTURE, read_audit
from ..reporting import audit_table, show, show_runs
from .arguments import whole_number
from .compare import overrides_and_schemes

_STEPS = "inversion_steps"


def main(arguments: Sequence[str]) -> int:
    own = dict(text.split("=", 1) for text in arguments if text.startswith(f"{_STEPS}="))
    rest = [text for text in arguments if not text.startswith(f"{_STEPS}=")]
    overrides, schemes = overrides_and_schemes("audit", rest)
    steps = whole_number(own, _STEPS)
    result = audit(*overrides, schemes=schemes, **({} if steps is None else {_STEPS: steps}))
    show_runs(result.runs)
    show(audit_table(read_audit(result.folder)))
    output(f"\nRuns: {result.folder}\nFigures: {result.folder / AUDIT}")
    if (result.folder / PICTURE).exists():
        output(f"Picture: {result.folder / PICTURE}")
    return 0
