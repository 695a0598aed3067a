"""The command line and the clock of PyTorch's side of a workload."""

import argparse
import json
import resource
import time
from collections.abc import Callable, Collection

import torch


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")


def autocast(args: argparse.Namespace) -> torch.autocast:
    """The one line with which a user trains in bfloat16."""
    return torch.autocast("cpu", torch.bfloat16, enabled=args.precision == "bfloat16")


def start(description: str | None, names: Collection[str]) -> argparse.Namespace:
    """Reads the flags, and sets PyTorch up as they say."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("name", choices=names)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--infer", action="store_true")
    parser.add_argument("--compiled", action="store_true", help="only for Lode's side")
    parser.add_argument("--data", help="only for Lode's side")
    add_precision(parser)
    args = parser.parse_args()
    torch.manual_seed(1)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    return args


def report(args: argparse.Namespace, steps: list[Callable[[], object]], tokens: int,
           way: str) -> None:
    """Prints the best pass through `steps`, which have `tokens` in all, as a line of JSON."""
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < args.seconds:
        began = time.perf_counter()
        with torch.inference_mode(args.infer):
            for step in steps:
                with autocast(args):
                    step()
        times.append(time.perf_counter() - began)
    line = {
        "workload": args.name,
        "version": torch.__version__,
        "way": way,
        "tokens_per_second": round(tokens / min(times)),
        "peak_memory_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024),
    }
    print(json.dumps(line), flush=True)
