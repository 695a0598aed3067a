"""How to compile Lode's sources without Bazel, for the checks that need no object files."""

import contextlib
import pathlib
import subprocess
import tempfile
from collections.abc import Iterator

ROOT = pathlib.Path(__file__).resolve().parent.parent
MODULES = ["absl_status", "benchmark", "eigen3", "gmock", "libhwy", "ompi-c", "spdlog", "tbb"]


@contextlib.contextmanager
def workspace() -> Iterator[tuple[pathlib.Path, list[str]]]:
    """Yields a scratch folder, and compiler flags that are valid while it lasts."""
    found = subprocess.check_output(["pkg-config", "--cflags", *MODULES], text=True).split()
    system = ["-isystem" + flag[2:] if flag.startswith("-I") else flag for flag in found]
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "lode").symlink_to(ROOT)
        yield folder, ["-std=c++20", f"-I{folder}", f"-I{ROOT}", *system]
