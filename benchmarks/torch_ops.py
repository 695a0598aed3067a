"""Times every registered op beside its twin in PyTorch, on one thread, at several shapes.

    python torch_ops.py bazel-bin/benchmarks/ops [--only PATTERN] [--shape 64,64,64]

It prints Lode's time over PyTorch's: forward, and after the stroke with the gradient. For an op
with no twin it prints nanoseconds an element.
"""

import argparse
import math
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from op_twins import ALONG, CALLS, UNTIMED, Twin, stands_in

SHAPES = ["256,1024", "64,64,64", "131072,2", "1024,85,3", "1003,251", "333,37,19"]
LIMIT = 1.25


@dataclass
class Operand:
    """As ops.cc reads it."""
    shape: list[int]
    kind: int = 0
    length: int = 0

    def __str__(self) -> str:
        return " ".join(map(str, [self.kind, self.length, len(self.shape), *self.shape]))

    def make(self) -> Tensor:
        shape = self.shape
        if self.length:
            shape = [shape[0] // self.length, self.length, *shape[1:]]
        if self.kind > 0:
            return torch.randint(self.kind, shape)
        return (torch.rand(shape) * 4 + 0.5 if self.kind else torch.randn(shape)).requires_grad_()


def operands_for(shape: list[int]) -> dict[str, Operand]:
    last, rows = shape[-1], math.prod(shape[:-1])
    length = next((n for n in range(16, 41) if rows % n == 0), 16)
    count = rows // length
    steps = count * length
    cube = shape if len(shape) == 3 else [count, length, last]
    channels = min(last, 64)
    pictures = rows * last // (32 * 16 * channels)
    return {
        "x": Operand(shape), "positive": Operand(shape, -1), "truth": Operand(shape, 2),
        "picks": Operand(shape, last), "row": Operand([last]), "column": Operand([*shape[:-1], 1]),
        "matrix": Operand([rows, last]), "square": Operand([last, last]), "cube": Operand(cube),
        "volume": Operand([cube[0] // 4, 1, 4, *cube[1:]]), "labels": Operand([rows], last),
        "shuffle": Operand(shape[:1], shape[0]), "columns": Operand([last], last),
        "experts": Operand([8, min(last, 128), last]), "route": Operand([rows, 2], 8),
        "rows": Operand([steps, last], 0, length),
        "even": Operand([steps, last + last % 2], 0, length), "each": Operand([count, last]),
        "places": Operand([count], 16), "ids": Operand([steps], last, length),
        "numbers": Operand([steps], 0, length), "filter": Operand([min(last, 64), last, 3]),
        "taps": Operand([last, 1, 3]),
        "picture": Operand([32 * pictures, 16, channels], 0, 32),
        "stencil": Operand([channels, channels, 3, 3]), "stencils": Operand([channels, 1, 3, 3]),
        "terms": Operand([rows * last // 2048 * 4, 257, 2], 0, rows * last // 2048),
        "samples": Operand([rows * last // 4 * 4], 0, rows * last // 4),
    }


def best_time(seconds: float, action: Callable[[], object]) -> float:
    times: list[float] = []
    while not times or sum(times) < seconds:
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def time_twin(twin: Twin, tensors: list[Tensor], seconds: float, gradient: bool) -> list[float]:
    """Views are made contiguous, since Lode's results are."""
    def forward() -> Tensor:
        return twin(*tensors).contiguous()

    def both() -> object:
        gradients = torch.autograd.grad(forward(), floats, seed, allow_unused=True)
        return [g.contiguous() for g in gradients if g is not None]

    floats = [t for t in tensors if t.requires_grad]
    with torch.inference_mode():
        alone = best_time(seconds, forward)
    seed = torch.ones_like(forward())
    return [alone, best_time(seconds, both) if gradient else 0]


def calls(shape: list[int]) -> Iterator[tuple[str, str, int, str, Twin | None]]:
    """The title of a row, the call, its axis, its operands and its twin."""
    for name, (operands, twin) in CALLS.items():
        yield name, name, 0, operands, twin
    for name, along in ALONG.items():
        for title, axis in [("last", -1), ("middle", 1), ("first", 0)]:
            operand = "cube" if title == "middle" and len(shape) < 3 else "x"
            operands = " ".join([operand] * (2 if name == "Concat" else 1))
            yield f"{name} {title}", name, axis, operands, partial(along, axis=axis)


class Lode:
    def __init__(self, program: str) -> None:
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        text=True)
        self.ops = set(self.reply())

    def reply(self) -> list[str]:
        assert self.process.stdout
        return self.process.stdout.readline().split() or sys.exit("Lode's side has ended")

    def time(self, *words: object) -> list[float]:
        print(*words, file=self.process.stdin, flush=True)
        return [float(word) for word in self.reply()]


def ratios(ours: Callable[[], list[float]], theirs: Callable[[bool], list[float]]) -> list[float]:
    """The two sides take turns; more of them if Lode seems slow, since noise only slows."""
    mine: list[list[float]] = []
    other: list[list[float]] = []
    while True:
        mine.append(ours())
        other.append(theirs(mine[0][1] > 0))
        best = [min(a) / min(b) for a, b in zip(zip(*mine), zip(*other)) if min(a) > 0]
        if len(mine) >= (2 if max(best) < 1 else 6):
            return best


def summarise(kind: str, found: list[tuple[float, str]]) -> None:
    if found:
        over = sum(ratio > LIMIT for ratio, _ in found)
        mean = math.exp(sum(math.log(ratio) for ratio, _ in found) / len(found))
        print(f"\n{kind}: {len(found)} ratios, with a geometric mean of {mean:.2f}. {over} are",
              f"over {LIMIT}. The largest is {max(found)[0]:.2f}: {max(found)[1]}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built //benchmarks:ops")
    parser.add_argument("--only", default="", help="a regular expression for the rows")
    parser.add_argument("--shape", action="append", help="in place of the usual shapes")
    parser.add_argument("--seconds", type=float, default=0.006, help="of calls in each turn")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    lode = Lode(args.program)
    if missing := lode.ops - UNTIMED - {name.split(".")[0] for name in [*CALLS, *ALONG]}:
        sys.exit(f"op_twins.py lacks {', '.join(sorted(missing))}")

    shapes = [list(map(int, text.split(","))) for text in args.shape or SHAPES]
    print("| op |", " | ".join(map(str, shapes)), "|\n|---|" + "--:|" * len(shapes))
    found: dict[bool, list[tuple[float, str]]] = {False: [], True: []}
    for row in zip(*map(calls, shapes)):
        if not re.search(args.only, row[0][0]):
            continue
        cells = []
        for shape, (title, name, axis, names, twin) in zip(shapes, row):
            operands = [operands_for(shape)[key] for key in names.split()]
            ours = partial(lode.time, name, axis, args.seconds, *operands)
            if twin is None:
                each = [t / math.prod(shape) for t in ours() if t]
                cells.append(" / ".join(f"{t * 1e9:.1f} ns" for t in each))
                continue
            tensors = [operand.make() for operand in operands]
            if name == "Where":
                tensors[0] = tensors[0].bool()
            both = ratios(ours, partial(time_twin, twin, tensors, args.seconds))
            found[stands_in(name)] += [(ratio, f"{title} at {shape}") for ratio in both]
            cells.append(" / ".join(f"**{r:.2f}**" if r > LIMIT else f"{r:.2f}" for r in both))
        print("|", row[0][0], "|", " | ".join(cells), "|", flush=True)
    summarise("Twins", found[False])
    summarise("Stand-ins", found[True])


if __name__ == "__main__":
    main()
