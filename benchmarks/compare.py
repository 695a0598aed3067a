"""Runs Lode and PyTorch in turn on each workload, and prints a Markdown table.

A workload "A vs B" compares two runs of Lode instead.
"""

import argparse
import ctypes.util
import json
import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any
from xml.sax.saxutils import escape

Figures = dict[str, Any]

MATRIX_CELLS = ["mamba", "delta", "gla", "mlstm"]
CELLS = [*MATRIX_CELLS, "mingru"]
CONVOLUTIONS = ["wavenet", "wavenet-gated", "recogniser", "depthwise"]
STACKS = ["llama", "gates", "lstm-small"]
SCRIPTS = (
    dict.fromkeys(CELLS, "torch_cells.py")
    | dict.fromkeys(CONVOLUTIONS, "torch_convolutions.py")
    | dict.fromkeys(STACKS, "torch_stacks.py")
)
SPELLINGS = ["--spelling=broadcast", "--spelling=matmul", "--transposed", "--step=recurrence"]

SUITES = {
    "workloads": [
        "lstm",
        "lstm --bucketed",
        "gru",
        "custom-cell",
        "char-crf",
        "tree",
        "language-model",
        "infer",
        "infer --batch=1 --threads=1",
        "infer --batch=1 --threads=1 --compiled",
        *CELLS,
        *CONVOLUTIONS,
        *STACKS,
        "llama --compiled",
    ],
    "compiled": [
        f"{name}{mode} --threads=1 --compiled vs {name}{mode} --threads=1"
        for name in [*CONVOLUTIONS, *STACKS]
        for mode in ["", " --infer"]
    ],
    "cells": [
        f"{cell}{mode} --threads={threads}"
        for cell in CELLS
        for mode in ["", " --infer"]
        for threads in [1, 2]
    ],
    "heads": [
        f"{cell}{mode} --head={head} --threads=1"
        for cell in MATRIX_CELLS[1:]
        for mode in ["", " --infer"]
        for head in [16, 24, 64]
    ],
    "spellings": [
        f"{cell} {spelling} --threads=1 vs {cell} --threads=1"
        for cell in MATRIX_CELLS
        for spelling in SPELLINGS
    ],
    "derivatives": [
        " vs ".join(f"{name} --threads=1" for name in names)
        for names in [
            ["penalty"],
            ["penalty-alone"],
            ["infer", "jvp"],
            ["infer", "jvp-weights"],
            ["grad", "hvp"],
            ["grad", "jvp-of-grad"],
            ["grad-weights", "hvp-weights"],
        ]
    ],
    "sizes": [f"lstm --{size}" for size in ["hidden=32", "hidden=100", "hidden=512"]]
    + [f"lstm --batch={batch}" for batch in [1, 8, 256]],
    "scaling": [
        "lstm-concat vs lstm",
        "lstm-plain vs lstm",
        "lstm-plain --compiled vs lstm",
        "lstm-doubled vs lstm-concat",
        "lstm vs lstm --threads=1",
        "lstm --batch=1 --hidden=8 vs lstm --batch=1 --hidden=8 --threads=1",
        "infer --batch=1 --hidden=8 vs infer --batch=1 --hidden=8 --threads=1",
        "lstm --repeat=10 vs lstm",
        "lstm --batch=320 vs lstm",
        "lstm --vocabulary=10 vs lstm",
    ],
}


@dataclass
class Row:
    name: str
    lode: list[Figures] = field(default_factory=list)
    other: list[Figures] = field(default_factory=list)

    def ratios(self, speed: str = "tokens_per_second") -> list[float]:
        pairs = zip(self.lode, self.other)
        return [ours["tokens_per_second"] / theirs[speed] for ours, theirs in pairs]

    def ratio(self, speed: str = "tokens_per_second") -> float:
        """Of each side's best run, since other tenants of a host only ever slow a run down."""
        return most(self.lode, "tokens_per_second") / most(self.other, speed)


def most(runs: list[Figures], key: str) -> float:
    return float(max(run[key] for run in runs))


def middle(runs: list[Figures], key: str) -> float:
    return float(median(run[key] for run in runs))


def run(command: list[str], environment: dict[str, str]) -> Figures:
    """The figures of the command's fastest line, the memory of its leanest, and a loop's speed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
    if done.returncode != 0:
        sys.exit(f"failed: {' '.join(command)}")
    lines: list[Figures] = [json.loads(line) for line in done.stdout.splitlines()]
    best = max(lines, key=lambda line: float(line["tokens_per_second"]))
    best |= {"loop": line["tokens_per_second"] for line in lines if line.get("way") == "loop"}
    return best | {"peak_memory_mb": min(line["peak_memory_mb"] for line in lines)}


def find_python(chosen: str | None) -> str:
    """A Python that has PyTorch: the chosen one, this one, or one from conda-forge."""
    if chosen:
        return chosen
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lode-peer"
    for python in [str(cache / "bin/python"), sys.executable]:
        check = [python, "-c", "import torch"]
        if Path(python).exists() and subprocess.run(check, capture_output=True).returncode == 0:
            return python
    sys.exit(
        "PyTorch was not found. Name a Python that has it with --python, or install it with\n"
        f"  micromamba create -p {cache} -c conda-forge python pytorch-cpu numpy gperftools"
    )


def tcmalloc(python: str) -> dict[str, str]:
    """PyTorch's tuning guide advises tcmalloc, and it is much faster with it."""
    beside = Path(python).parent.parent / "lib/libtcmalloc_minimal.so"
    library = str(beside) if beside.exists() else ctypes.util.find_library("tcmalloc_minimal")
    if not library:
        print("tcmalloc was not found, so PyTorch is not at its best.", file=sys.stderr)
    return {"LD_PRELOAD": library} if library else {}


def cpu() -> str:
    text = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", text)
    vectors = [flag for flag in ["avx512f", "avx2", "asimd"] if flag in text.split()]
    return (
        f"{name[1] if name else platform.machine()}, {os.cpu_count()} cores, {', '.join(vectors)}"
    )


def table_line(row: Row) -> str:
    ratios = row.ratios()
    cells = [
        f"`{row.name}`",
        f"{most(row.lode, 'tokens_per_second'):,.0f}",
        f"{most(row.other, 'tokens_per_second'):,.0f}",
        f"{row.ratio():.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{row.ratio('loop'):.2f}" if "loop" in row.other[0] else "",
        f"{most(row.lode, 'share_of_peak'):.0%}",
        f"{middle(row.lode, 'peak_memory_mb'):.0f}",
        f"{middle(row.other, 'peak_memory_mb'):.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def chart(rows: list[Row]) -> str:
    left, top, pitch = 275, 40, 26
    unit = 360 / max(1, *(row.ratio() for row in rows))
    bottom = top + pitch * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="24" font-weight="bold">Tokens a second, times PyTorch\'s best</text>',
    ]
    for i, row in enumerate(rows):
        y, ratio = top + pitch * i, row.ratio()
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(row.name)}</text>',
            f'<rect x="{left}" y="{y}" width="{unit * ratio:.0f}" height="19" fill="#3572a5"/>',
            f'<text x="{left + unit * ratio + 6:.0f}" y="{y + 14}">{ratio:.1f}</text>',
        ]
    one = round(left + unit)
    parts += [
        f'<path d="M{one} {top - 4}V{bottom}" stroke="#e08000" stroke-width="2"/>',
        f'<text x="{one}" y="{bottom + 16}" text-anchor="middle">PyTorch</text>',
    ]
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="", help="the folder with ud-ewt and sst")
    parser.add_argument("--lode", required=True, help="the built //benchmarks:workloads")
    parser.add_argument("--python", help="a Python that has PyTorch")
    parser.add_argument("--suite", choices=SUITES, default="workloads")
    parser.add_argument("--only", action="append", help="a workload and its flags, for the suite")
    parser.add_argument("--runs", type=int, default=3, help="of each side, for each workload")
    parser.add_argument("--seconds", default="2", help="of timed passes in each run")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be positive")
    rows = [Row(name) for name in args.only or SUITES[args.suite]]
    shared = [f"--data={args.data}", f"--seconds={args.seconds}"]
    with_torch = [" vs " not in row.name for row in rows]
    peer: list[str] = []
    allocator: dict[str, str] = {}
    if any(with_torch):
        python = find_python(args.python)
        peer = [python, "-B", "-W", "ignore"]
        allocator = tcmalloc(python)

    other = "PyTorch" if all(with_torch) else "other"
    titles = ["Lode", other, "ratio", "spread", "over a loop", "share of peak", "Lode MB"]
    print(f"| workload | {' | '.join(titles)} | {other} MB |")
    print(f"|---|{'--:|' * 8}", flush=True)
    for row in rows:
        ours, theirs = row.name.partition(" vs ")[::2]
        script = SCRIPTS.get(ours.split()[0], "torch_peer.py")
        torch = [*peer, str(Path(__file__).with_name(script)), *ours.split()]
        rival = [args.lode, *theirs.split()] if theirs else torch
        for _ in range(args.runs):
            row.lode.append(run([args.lode, *ours.split(), *shared], {}))
            row.other.append(run([*rival, *shared], {} if theirs else allocator))
        print(table_line(row), flush=True)
    peak = middle([figures for row in rows for figures in row.lode], "peak_gflops_per_core")
    version = f"; PyTorch {rows[with_torch.index(True)].other[0]['version']}" if peer else ""
    print(f"\n{cpu()}; {peak:.0f} GFLOP/s a core{version}")
    if args.chart:
        args.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
