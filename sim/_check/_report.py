"""What a check found, beside what the scheme declares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

RULES = {
    1: "keys come from the operating system",
    2: "keys are sealed, and stay out of logs",
    3: "no mask is used twice",
    4: "updates, metrics and counts are hidden",
    5: "sums never wrap or clip silently",
    6: "no sum of too few clients is opened",
    7: "a real state_dict survives",
    8: "a round goes on without a bad or lost message",
    9: "weak parameters need insecure=true",
}


class Finding(NamedTuple):
    rule: int
    input: str
    problem: str

    def __str__(self) -> str:
        return f"On {self.input}: {self.problem}."


@dataclass
class CheckReport:
    """True only if the rules found broken are exactly those that the scheme declares."""

    scheme: str
    declared: Mapping[int, str]
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def broken(self) -> set[int]:
        return {finding.rule for finding in self.findings}

    @property
    def passed(self) -> bool:
        return self.broken == set(self.declared)

    def __bool__(self) -> bool:
        return self.passed

    def _rows(self) -> list[tuple[str, str, str]]:
        rows = []
        for rule, title in RULES.items():
            found = [str(finding) for finding in self.findings if finding.rule == rule]
            more = [f"And {len(found) - 2} more."] * (len(found) > 2)
            if found:
                verdict = "broken, as declared" if rule in self.declared else "BROKEN"
            else:
                verdict = "DECLARED, NOT FOUND" if rule in self.declared else "kept"
            detail = " ".join(found[:2] + more) or self.declared.get(rule, "")
            rows.append((f"{rule} {title}", verdict, detail))
        return rows

    def __repr__(self) -> str:
        lines = [
            f"Rule {rule}: {verdict}. {detail}".strip() for rule, verdict, detail in self._rows()
        ]
        head = f"{self.scheme} {'passes' if self.passed else 'fails'} the check."
        return "\n".join([head, *lines, *self.notes])
