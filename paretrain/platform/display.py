"""A summary as text for the terminal."""

from typing import Any

DIGITS = {"accuracy": 3, "tokens": 1, "think_share": 2}
LABELS = {"think": "always think", "short": "always short", "random": "random routing"}


def render(summary: dict[str, Any]) -> str:
    header = ["", *(name.replace("_", " ") for name in DIGITS)]
    arms = [
        [LABELS.get(arm, arm), *_cells(means, summary["intervals"][arm], "")] for arm, means in summary["eval"].items()
    ]
    differences = [
        [" - ".join(LABELS.get(arm, arm) for arm in name.split("-")), *_cells(entry["mean"], entry["interval"], "+")]
        for name, entry in summary["differences"].items()
    ]
    budget = f", with a budget of {summary['budget']:.1f} tokens" if summary.get("budget") else ""
    blocks = [
        f"{summary['problems']} unseen problems{budget}; 95% intervals, paired for the differences",
        _aligned([header, *arms, *([[""] * len(header), *differences] if differences else [])]),
    ]
    if levels := summary["by_difficulty"].get("hybrid"):
        rows = [
            [label, *(f"{means[measure]:.2f}" for means in summary["by_difficulty"][arm].values())]
            for label, arm, measure in (
                ("hybrid think share", "hybrid", "think_share"),
                ("hybrid accuracy", "hybrid", "accuracy"),
                ("always short accuracy", "short", "accuracy"),
            )
        ]
        blocks.append(_aligned([["difficulty", *levels], *rows]))
    return "\n\n".join(blocks)


def _cells(means: dict[str, float], intervals: dict[str, list[float]], sign: str) -> list[str]:
    return [
        "{0:{3}} [{1:{3}}, {2:{3}}]".format(means[name], *intervals[name], f"{sign}.{digits}f")
        for name, digits in DIGITS.items()
    ]


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
