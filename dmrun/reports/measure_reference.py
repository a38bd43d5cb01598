"""Print the reference page of measures: ``python -m dmrun.runner.catalogue``."""

from dmrun.measures import MEASURE_GROUPS, MEASURES
from dmrun.runner.jobs.work_units import select_measures


def format_measure_reference() -> str:
    """The text of docs/measure-reference.md."""
    lines = [
        "# Measure reference",
        "",
        "Made from the registry by `python -m dmrun.runner.catalogue > docs/measure-reference.md`.",
        "[Measures](measures.md) explains the columns. N is rows, d features and C classes.",
    ]
    for group, source in MEASURE_GROUPS.items():
        lines += ["", f"## `{group}`", "", f"Source: {source}.", ""]
        lines += [
            "| Name | Aliases | Meaning and formula | Range | Harder | Cost | Depends on | "
            "Exact to |"
        ]
        lines += ["|---" * 8 + "|"]
        for m in (MEASURES[name] for name in select_measures(group)):
            cells = [
                f"`{m.name}`",
                ", ".join(f"`{symbol}`" for symbol in m.symbols),
                f"**{m.description[0].upper()}{m.description[1:]}.** {m.formula}",
                m.value_range,
                m.harder_direction or "",
                str(m.cost),
                m.depends_on or "",
                f"{m.max_rows:,} rows" if m.max_rows else "",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(format_measure_reference())
