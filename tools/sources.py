"""How to compile Lode's sources without Bazel, for the tools that need no object files."""

import contextlib
import pathlib
import re
import subprocess
import tempfile
from collections.abc import Iterator

ROOT = pathlib.Path(__file__).resolve().parent.parent
MODULES = ["absl_status", "benchmark", "eigen3", "gmock", "libhwy", "ompi-c", "spdlog", "tbb"]
DEFINES = ["-DOMPI_SKIP_MPICXX", "-DONNX_ML=1", "-DONNX_NAMESPACE=onnx"]


def include_flags(folder: pathlib.Path) -> list[str]:
    """Flags that find every header. Those under `lode/` are found through a link in `folder`."""
    link = folder / "lode"
    link.unlink(missing_ok=True)
    link.symlink_to(ROOT)
    found = subprocess.check_output(["pkg-config", "--cflags", *MODULES], text=True).split()
    system = ["-isystem" + flag[2:] if flag.startswith("-I") else flag for flag in found]
    return [f"-I{folder}", f"-I{ROOT}", *system, *DEFINES]


@contextlib.contextmanager
def workspace() -> Iterator[tuple[pathlib.Path, list[str]]]:
    """Yields a scratch folder, and flags for C++ that are valid while it lasts."""
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        yield folder, ["-std=c++20", *include_flags(folder)]


def manual() -> list[pathlib.Path]:
    """The Markdown pages that users read."""
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def public_headers() -> list[str]:
    """The headers that the manual names, and those that they include, as `lode/<path>`."""
    waiting = re.findall(r"\blode/[\w/]+\.h\b", "".join(p.read_text("utf-8") for p in manual()))
    found = set()
    while waiting:
        header = waiting.pop()
        if header not in found:
            found.add(header)
            text = (ROOT / header.removeprefix("lode/")).read_text("utf-8")
            waiting += re.findall(r'^#include "(lode/.*)"', text, re.MULTILINE)
    return sorted(found)
