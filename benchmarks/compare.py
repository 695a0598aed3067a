"""Runs Lode and its rivals in turn on each workload of a suite, and prints a Markdown table."""

import argparse
import re
import sys
import tempfile
from itertools import groupby
from pathlib import Path

from contestants import HERE, Contestant, contestants_for
from onnx_suites import time_exports, time_imports
from streams import time_streams
from suites import SUITES
from tables import cells_for, chart, lead, machine, markdown

PAGE = HERE.parent / "docs/performance.md"
# A table of that page: a comment that names its suite, and the lines down to a blank one.
TABLE = re.compile(r"<!-- table: (\S+) -->\n(?:\|.*\n)*")
# The suites that are not lists of workloads.
OWN_TABLES = {"streams": time_streams, "imports": time_imports, "exports": time_exports}


class Comparison:
    def __init__(self, args: argparse.Namespace, work: Path) -> None:
        self.args, self.work = args, work
        self.results: dict[str, list[Contestant]] = {}

    def table(self, rows: list[str]) -> str:
        for row in rows:
            self.results[row] = contestants_for(row, self.args, self.work)
        # Round by round, so that a busy minute on the host does not fall on all of a row's runs.
        for _ in range(self.args.runs):
            for row in rows:
                for entrant in self.results[row]:
                    entrant.run()
                print(*cells_for(row, self.results[row]).values(), sep="  ", file=sys.stderr)
        kinds = groupby(rows, key=lambda row: " vs " in row)
        return "\n\n".join(markdown([cells_for(row, self.results[row]) for row in alike])
                           for _, alike in kinds)

    def suite(self, name: str) -> str:
        if name in OWN_TABLES:
            return markdown(OWN_TABLES[name](self.args, self.work))
        return self.table(SUITES[name])

    def machine(self) -> str:
        return machine([entrant for entrants in self.results.values() for entrant in entrants])

    def write_manual(self) -> None:
        names = TABLE.findall(PAGE.read_text())
        tables = {name: self.suite(name) for name in names if name != "machine"}
        tables["machine"] = self.machine()
        PAGE.write_text(TABLE.sub(lambda old: f"<!-- table: {old[1]} -->\n{tables[old[1]]}\n",
                                  PAGE.read_text()))
        ratios = {row: lead(self.results[row]) for row in SUITES["workloads"]}
        PAGE.with_suffix(".svg").write_text(chart(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="",
                        help="the folder with ud-ewt and sst or, for imports, with the ONNX files")
    parser.add_argument("--programs", type=Path, required=True, help="the built //benchmarks")
    parser.add_argument("--python", help="a Python that has PyTorch")
    parser.add_argument("--suite", choices=[*SUITES, *OWN_TABLES], default="workloads")
    parser.add_argument("--only", action="append", help="a workload and its flags, for the suite")
    parser.add_argument("--manual", action="store_true",
                        help="measure every table of docs/performance.md, and write them there")
    parser.add_argument("--runs", type=int, default=3, help="of each side, for each workload")
    parser.add_argument("--seconds", default="0.7", help="of timed passes in each run")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be positive")
    with tempfile.TemporaryDirectory() as work:
        comparison = Comparison(args, Path(work))
        if args.manual:
            comparison.write_manual()
        else:
            print(comparison.table(args.only) if args.only else comparison.suite(args.suite))
            print(f"\n{comparison.machine()}")


if __name__ == "__main__":
    main()
