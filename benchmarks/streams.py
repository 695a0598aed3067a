"""Times streams in each precision, and the deep GRU's beside ONNX Runtime with the same weights."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from contestants import ONNX_RUNTIME, onnx_runtime_driver, output_of
from tables import PRECISIONS, Cells


def time_streams(args: argparse.Namespace, work: Path) -> list[Cells]:
    """Each side's best run. The columns of the programs' lines are those of pushes.h."""
    lode = str(args.programs / "streams")
    commands = {precision: [lode, f"--precision={precision}"] for precision in PRECISIONS}
    commands[ONNX_RUNTIME] = [onnx_runtime_driver("streams", work)]
    runs: dict[str, dict[str, list[list[float]]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.runs):
        for side, command in commands.items():
            for name, *figures in map(str.split, output_of([*command, str(work)])):
                runs[name][side].append(list(map(float, figures)))
    rows = []
    for name, sides in runs.items():
        best = {side: min(figures) for side, figures in sides.items()}
        if ONNX_RUNTIME in best and abs(best[ONNX_RUNTIME][-1] - best["float32"][-1]) > 1e-4:
            sys.exit(f"Lode and ONNX Runtime give different results for {name}")
        rows.append({"model": f"`{name}`"} | {side: f"{best[side][0]:,.0f}" for side in best})
        if len(best["float32"]) > 1:
            rows[-1]["slowest push, µs"] = f"{best['float32'][3]:,.0f}"
    order = ["model", *commands, "slowest push, µs"]
    return [{title: row.get(title, "") for title in order} for row in rows]
