"""Compiles the code in the Markdown pages that are named; by default, README.md and docs/.

A `cpp` block that has `int main` is a whole program. A page's other blocks are statements in one
function, each nested in the scope of those before it. A block fenced as `cpp top` goes at namespace
scope. Lines between `<!-- cpp` (or `<!-- cpp top`) and `-->` are compiled but not shown.
A `c` block is a whole program in C.
"""

import os
import pathlib
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from sources import manual, workspace

BLOCK = re.compile(
    r"^[ \t>]*```(?:cpp|c\+\+)(?P<top> top)?[ \t]*\n(?P<shown>.*?)^[ \t>]*```"
    r"|<!-- cpp(?P<hidden_top> top)?\s(?P<hidden>.*?)-->",
    re.MULTILINE | re.DOTALL,
)
C_BLOCK = re.compile(r"^```c\n(.*?)^```", re.MULTILINE | re.DOTALL)
PRELUDE = '#include <iostream>\n#include "lode/lode.h"\nusing namespace lode;\n'


def programs(page: pathlib.Path) -> list[str]:
    """The page's translation units, with its own line numbers."""
    text = page.read_text(encoding="utf-8")
    whole, top, body = [], [], []
    for block in BLOCK.finditer(text):
        part = "hidden" if block["shown"] is None else "shown"
        line = text.count("\n", 0, block.start(part)) + 1
        code = f'#line {line} "{page}"\n{block[part]}\n'
        if re.search(r"\bint main\(", code):
            whole.append(code)
        elif block["top"] or block["hidden_top"]:
            top.append(code)
        else:
            body.append("{\n" + code)
    if top or body:
        whole.append(f"{PRELUDE}{''.join(top)}void Page() {{\n{''.join(body)}{'}' * len(body)}}}\n")
    return whole


def main() -> int:
    pages = [pathlib.Path(name) for name in sys.argv[1:]]
    pages = pages or manual()
    with workspace() as (folder, flags), ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        cpp = ["g++", "-fsyntax-only", "-Werror=unused-result", *flags, "-xc++", "-"]
        c = ["gcc", "-fsyntax-only", "-std=c99", "-Wall", "-Werror", f"-I{folder}", "-xc", "-"]
        units = [(cpp, unit) for page in pages for unit in programs(page)]
        units += [(c, unit) for page in pages for unit in C_BLOCK.findall(page.read_text("utf-8"))]
        runs = pool.map(lambda unit: subprocess.run(unit[0], input=unit[1].encode()), units)
        failures = sum(run.returncode != 0 for run in runs)
    print(f"{len(units) - failures} of {len(units)} programs from {len(pages)} pages compile")
    return 1 if failures or not units else 0


if __name__ == "__main__":
    sys.exit(main())
