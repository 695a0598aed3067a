"""Runs clang-tidy on the C++ files that are named.

Most of clang-tidy's time goes into the headers that a file includes, so the files of a folder are
checked together, as one translation unit. Those whose private names clash, as those of two programs
may, go on to another unit.
"""

import os
import pathlib
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from sources import ROOT, workspace

TIDY = ["clang-tidy-22", "--quiet", f"--config-file={ROOT}/.clang-tidy"]
# Highway then compiles one target, and does not read the unit again for each of the others.
FLAGS = ["-w", "-ferror-limit=0", "-DHWY_COMPILE_ONLY_STATIC"]
COMPILE_ERROR = re.compile(r"^(.+?):\d+:\d+: .*\[clang-diagnostic-error\]$", re.MULTILINE)


def findings(files: list[pathlib.Path], folder: pathlib.Path, flags: list[str]) -> str:
    """What clang-tidy has against `files`; empty if they pass."""
    with tempfile.NamedTemporaryFile("w", suffix=".cc", dir=folder, delete=False) as unit:
        for i, file in enumerate(files):
            unit.write(f'#define main main_{i}\n#include "{file}"  // NOLINT\n#undef main\n')
    result = subprocess.run([*TIDY, unit.name, "--", *flags], capture_output=True, text=True)
    blamed = set(COMPILE_ERROR.findall(result.stdout))
    if blamed and len(files) > 1:
        clashing = [file for file in files[1:] if str(file) in blamed] or files[len(files) // 2:]
        others = [file for file in files if file not in clashing]
        return findings(others, folder, flags) + findings(clashing, folder, flags)
    if result.returncode == 0:
        return ""
    return f"{result.stdout}{result.stderr}clang-tidy ended with {result.returncode}\n"


def group_of(file: pathlib.Path) -> pathlib.Path:
    """The file's folder, or the file itself if it must be alone."""
    # A macro that configures a library must come before any other file includes that library.
    configures = re.search(rb"^#define (EIGEN|Eigen)", file.read_bytes(), re.MULTILINE)
    return file if configures else file.parent


def main() -> int:
    groups: dict[pathlib.Path, list[pathlib.Path]] = {}
    for file in sorted(pathlib.Path(name).resolve() for name in sys.argv[1:]):
        if not file.name.endswith("-inl.h"):  # These make sense only where they are included.
            groups.setdefault(group_of(file), []).append(file)
    with workspace() as (folder, flags), ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        flags += FLAGS
        largest_first = sorted(groups.values(), key=len, reverse=True)
        found = "".join(pool.map(lambda files: findings(files, folder, flags), largest_first))
        print(found.replace(f"{folder}/lode/", "").replace(f"{ROOT}/", ""), end="")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
