"""Runs clang-tidy on the C++ files that are named.

Nearly all of clang-tidy's time goes into the headers that a file includes, so files are checked
together, as one translation unit. Those whose private names clash go on to the next unit.
"""

import os
import pathlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from sources import ROOT, workspace

# Highway then compiles one target, and does not include the file again for each of the others.
FLAGS = ["-w", "-DHWY_COMPILE_ONLY_STATIC", "-DOMPI_SKIP_MPICXX"]
FLAGS += ["-DONNX_ML=1", "-DONNX_NAMESPACE=onnx"]


def run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def write_unit(files: list[pathlib.Path], folder: pathlib.Path) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".cc", dir=folder, delete=False) as unit:
        for i, file in enumerate(files):
            unit.write(f'#define main main_{i}\n#include "{file}"  // NOLINT\n#undef main\n')
    return unit.name


def units(files: list[pathlib.Path], folder: pathlib.Path, flags: list[str]) -> Iterator[str]:
    """Units that cover `files`. Each compiles, or has one file that does not."""
    later: list[pathlib.Path] = []
    while len(files) > 1:
        unit = write_unit(files, folder)
        result = run(["clang++-19", "-fsyntax-only", "-ferror-limit=0", *flags, unit])
        if result.returncode == 0:
            break
        blamed = set(re.findall(r"^(.+?):\d+:\d+: (?:fatal )?error", result.stdout, re.MULTILINE))
        clashing = [file for file in files[1:] if str(file) in blamed] or files[len(files) // 2:]
        later += clashing
        files = [file for file in files if file not in clashing]
    yield write_unit(files, folder)
    if later:
        yield from units(later, folder, flags)


def group_of(file: pathlib.Path) -> str:
    # A macro that configures a library must come before any other file includes that library.
    if file.suffix == ".cc" and re.search(rb"^#define (EIGEN|Eigen)", file.read_bytes(), re.M):
        return str(file)
    parts = file.relative_to(ROOT).parts
    return "simd" if "simd" in parts else parts[0] if len(parts) > 1 else "train"


def main() -> int:
    groups: dict[str, list[pathlib.Path]] = {}
    for file in sorted(pathlib.Path(name).resolve() for name in sys.argv[1:]):
        if not file.name.endswith("-inl.h"):  # These make sense only where they are included.
            groups.setdefault(group_of(file), []).append(file)
    passed = True
    with workspace() as (folder, flags), ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        flags += FLAGS
        largest_first = sorted(groups.values(), key=len, reverse=True)
        found = pool.map(lambda files: list(units(files, folder, flags)), largest_first)
        tidy = ["clang-tidy-19", "--quiet", f"--config-file={ROOT}/.clang-tidy"]
        commands = [[*tidy, unit, "--", *flags] for group in found for unit in group]
        for result in pool.map(run, commands):
            if result.returncode != 0:
                passed = False
                print(result.stdout.replace(f"{folder}/lode/", "").replace(f"{ROOT}/", ""))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
