"""The figures of a comparison, as Markdown and as a chart."""

import platform
import re
from pathlib import Path
from statistics import median
from xml.sax.saxutils import escape

from contestants import LODE, Contestant

PRECISIONS = ["float32", "bfloat16", "int8"]
Cells = dict[str, str]  # A row of a table, by the titles of its columns.


def fastest(entrants: list[Contestant], ours: bool, precision: str = "") -> Contestant | None:
    own = [e for e in entrants if (e.name == LODE) == ours and precision in ["", e.precision]]
    return max(own, key=Contestant.speed) if own else None


def lead(entrants: list[Contestant], precision: str = "") -> float:
    """Lode's best over the rivals' best, in one precision or in any; 0 if there is no rival."""
    lode, rival = fastest(entrants, True, precision), fastest(entrants, False, precision)
    return lode.speed() / rival.speed() if lode and rival else 0


def spread(ours: Contestant, theirs: Contestant) -> str:
    ratios = [a["tokens_per_second"] / b["tokens_per_second"]
              for a, b in zip(ours.runs, theirs.runs)]
    return f"{min(ratios):.2f} to {max(ratios):.2f}"


def megabytes(*entrants: Contestant) -> str:
    sizes = [median(run["mb"] for run in entrant.runs) for entrant in entrants]
    return ", ".join(f"{size:.0f}" for size in sizes if size)


def cells_for(row: str, entrants: list[Contestant]) -> Cells:
    if " vs " in row:
        this, other = entrants
        names = [f"`{name}`" for name in row.split(" vs ")]
        return {"this": names[0], "over this": names[1],
                "ratio": f"{this.speed() / other.speed():.2f}", "spread": spread(this, other),
                "MB": megabytes(this, other)}
    float32 = entrants[0].speed()
    cells = {"workload": f"`{row}`"} | dict.fromkeys(PRECISIONS, "")
    for own in entrants:
        gain = f" ({own.speed() / float32:.2f})" if own.precision != "float32" else ""
        if own.name == LODE:
            cells[own.precision] = f"{own.speed():,.0f}{gain}"
    lode, rival = fastest(entrants, True), fastest(entrants, False)
    if not lode or not rival:
        return cells
    return cells | {"best rival": f"{rival.name} {rival.precision}",
                    "its speed": f"{rival.speed():,.0f}", "ratio": f"{lead(entrants):.2f}",
                    "spread": spread(lode, rival),
                    "in float32": f"{lead(entrants, 'float32'):.2f}",
                    "MB": megabytes(lode, rival)}


def markdown(rows: list[Cells]) -> str:
    """Columns that are empty are left out, and those of numbers are aligned to the right."""
    titles = [t for t in dict.fromkeys(t for row in rows for t in row)
              if any(row.get(t) for row in rows)]
    rules = ["--:" if any(row.get(t, "")[:1].isdigit() for row in rows) else "---" for t in titles]
    lines = [f"| {' | '.join(row.get(t, '') for t in titles)} |" for row in rows]
    return "\n".join([f"| {' | '.join(titles)} |", f"|{'|'.join(rules)}|", *lines])


def machine(entrants: list[Contestant]) -> str:
    """The processor, the instructions that Lode used, and the rivals' versions."""
    cpuinfo = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", cpuinfo)
    ours = [e.runs[0] for e in entrants if e.name == LODE and "--avx2" not in e.command]
    facts = {"processor": name[1] if name else platform.machine()}
    if ours:
        peak = max(run["peak_gflops_per_core"] for run in ours)
        facts["float32 peak"] = f"{peak:.0f} GFLOP/s a core"
    facts |= {run["precision"]: run["engine"] for run in ours if run["precision"] != "float32"}
    facts |= {e.name: e.runs[0]["version"] for e in entrants if e.name != LODE}
    return markdown([facts])


def chart(ratios: dict[str, float]) -> str:
    left, top, pitch = 190, 40, 26
    unit = 440 / max(1, *ratios.values())
    bottom = top + pitch * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="24" font-weight="bold">Tokens a second, times the best rival</text>',
    ]
    for i, (name, ratio) in enumerate(ratios.items()):
        y = top + pitch * i
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{unit * ratio:.0f}" height="19" fill="#3572a5"/>',
            f'<text x="{left + unit * ratio + 6:.0f}" y="{y + 14}">{ratio:.1f}</text>',
        ]
    one = round(left + unit)
    parts += [
        f'<path d="M{one} {top - 4}V{bottom}" stroke="#e08000" stroke-width="2"/>',
        f'<text x="{one}" y="{bottom + 16}" text-anchor="middle">rival</text>',
    ]
    return "\n".join([*parts, "</svg>", ""])
