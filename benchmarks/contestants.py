"""Who runs a workload: Lode in each precision, and each rival in each of its own."""

import argparse
import ctypes.util
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from suites import SCRIPTS

HERE = Path(__file__).resolve().parent
LODE, PYTORCH, ONNX_RUNTIME = "Lode", "PyTorch", "ONNX Runtime"


@dataclass
class Contestant:
    name: str
    precision: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)

    def run(self) -> None:
        """Keeps the figures of the command's fastest line, and the memory of its leanest."""
        lines = [json.loads(line) for line in output_of(self.command, self.environment)]
        best = max(lines, key=lambda line: float(line["tokens_per_second"]))
        self.runs.append(best | {"mb": min(line.get("peak_memory_mb", 0) for line in lines)})

    def speed(self) -> float:
        """Of its best run, since other tenants of a host only ever slow a run down."""
        return float(max(run["tokens_per_second"] for run in self.runs))


def output_of(command: list[str], environment: dict[str, str] | None = None) -> list[str]:
    done = subprocess.run(command, capture_output=True, text=True,
                          env=os.environ | (environment or {}))
    if done.returncode != 0:
        sys.exit(f"{done.stderr}failed: {' '.join(command)}")
    return done.stdout.splitlines()


@cache
def find_python(chosen: str | None) -> str:
    """A Python that has PyTorch: the chosen one, this one, or one from conda-forge."""
    if chosen:
        return chosen
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lode-peer"
    for python in [str(folder / "bin/python"), sys.executable]:
        check = [python, "-c", "import torch"]
        if Path(python).exists() and subprocess.run(check, capture_output=True).returncode == 0:
            return python
    sys.exit(
        "PyTorch was not found. Name a Python that has it with --python, or install it with\n"
        f"  micromamba create -p {folder} -c conda-forge python pytorch-cpu numpy gperftools"
    )


@cache
def tcmalloc(python: str) -> dict[str, str]:
    """PyTorch's tuning guide advises tcmalloc, and it is much faster with it."""
    beside = Path(python).parent.parent / "lib/libtcmalloc_minimal.so"
    library = str(beside) if beside.exists() else ctypes.util.find_library("tcmalloc_minimal")
    if not library:
        print("tcmalloc was not found, so PyTorch is not at its best.", file=sys.stderr)
    return {"LD_PRELOAD": library} if library else {}


@cache
def onnx_runtime() -> Path:
    """The folder of ONNX Runtime, which is installed if it is missing."""
    return Path(output_of([str(HERE.parent / "tools/onnx_runtime.sh")])[-1])


@cache
def onnx_runtime_driver(name: str, work: Path) -> str:
    """Builds one of the programs in peers/."""
    prefix = onnx_runtime()
    output_of([os.environ.get("CXX", "g++"), "-std=c++20", "-O2", f"-I{HERE.parent}",
               str(HERE / f"peers/{name}_onnx_runtime.cpp"), "-o", str(work / name),
               f"-I{prefix}/include/onnxruntime/core/session", f"-L{prefix}/lib",
               f"-Wl,-rpath,{prefix}/lib", "-lonnxruntime"])
    return str(work / name)


def contestants_for(row: str, args: argparse.Namespace, work: Path) -> list[Contestant]:
    """Lode comes first. It has int8 only where no rival would lack it."""
    shared = [f"--data={args.data}", f"--seconds={args.seconds}"]
    lode = str(args.programs / "workloads")
    if " vs " in row:
        return [Contestant(LODE, "", [lode, *side.split(), *shared]) for side in row.split(" vs ")]
    words = row.split()

    def each(name: str, precisions: list[str], command: list[str],
             environment: dict[str, str]) -> list[Contestant]:
        return [Contestant(name, precision, [*command, *words, *shared, f"--precision={precision}"],
                           environment) for precision in precisions]

    floats = ["float32", "bfloat16"]
    entrants = each(LODE, floats + ["int8"] * (words[0] in ["infer", "generate"]), [lode], {})
    if words[0] == "generate" or "--avx2" in words:
        return entrants
    python = find_python(args.python)
    script = HERE / SCRIPTS.get(words[0], "torch_peer.py")
    entrants += each(PYTORCH, floats, [python, "-B", "-W", "ignore", str(script)], tcmalloc(python))
    if words[0] == "infer":
        command = [str(onnx_runtime() / "bin/python"), "-B", str(HERE / "onnx_runtime_peer.py"),
                   f"--driver={onnx_runtime_driver('tagger', work)}"]
        entrants += each(ONNX_RUNTIME, ["float32", "int8"], command, {})
    return entrants
