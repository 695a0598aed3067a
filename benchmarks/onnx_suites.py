"""Times imported models beside ONNX Runtime, and exported ones in it."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from contestants import HERE, ONNX_RUNTIME, onnx_runtime, onnx_runtime_driver, output_of
from tables import Cells


def time_imports(args: argparse.Namespace, work: Path) -> list[Cells]:
    """The median push of each side's best run. The programs' columns are those of pushes.h."""
    commands = {precision: [str(args.programs / "imports"), f"--precision={precision}"]
                for precision in ["float32", "int8"]}
    commands[ONNX_RUNTIME] = [onnx_runtime_driver("imports", work)]
    times: dict[tuple[str, str], float] = defaultdict(lambda: float("inf"))
    results = {}
    for _ in range(args.runs):
        for side, command in commands.items():
            for name, _, median, *_, last in map(str.split, output_of([*command, args.data])):
                times[name, side] = min(times[name, side], float(median))
                results[name, side] = float(last)
    rows = []
    ratios: dict[str, list[float]] = {"float32": [], "int8": []}
    for name in dict.fromkeys(name for name, _ in results):
        twin = name.split("/")[0], ONNX_RUNTIME
        if abs(results[name, "float32"] - results[twin]) > 1e-4:
            sys.exit(f"Lode and ONNX Runtime give different results for {name}")
        row = {"model": f"`{name}`", ONNX_RUNTIME: f"{times[twin]:.0f}"}
        for side, all_ratios in ratios.items():
            ratio = times[twin] / times[name, side]
            row[side] = f"{times[name, side]:.0f} ({ratio:.2f})"
            all_ratios += [ratio] if name == twin[0] else []
        rows.append(row)
    means = {side: f"({geometric_mean(all_ratios):.2f})" for side, all_ratios in ratios.items()}
    return [*rows, {"model": "geometric mean, of the same files"} | means]


def time_exports(args: argparse.Namespace, work: Path) -> list[Cells]:
    output_of([str(args.programs / "exports"), str(work)])
    lines = output_of([f"{onnx_runtime()}/bin/python", str(HERE / "exports.py"), str(work)])
    rows: dict[str, Cells] = {}
    for name, length, ours, bare in map(str.split, lines):
        row = rows.setdefault(name, {"export": f"`{name}`"})
        row[f"{length} frames"] = f"{float(ours):.0f} ({float(ours) / float(bare):.2f})"
    return list(rows.values())
