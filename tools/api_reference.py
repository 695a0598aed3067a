#!/usr/bin/env python3
"""Generates the API reference from the public headers, with Doxygen.

    tools/api_reference.py [FOLDER]    by default docs/api; then open index.html there

Lode's headers have plain `//` comments, so Doxygen reads copies in which they are marked up.
"""

import pathlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from sources import ROOT, public_headers

MAIN_PAGE = """/// \\mainpage API reference
/// The namespace \\ref lode has every class and function, and <a href="files.html">Files</a> has
/// them by topic. \\ref c.h is the API for C.
"""
COMMENT = re.compile(r"\s*//(?: |$)(.*)")
TRAILING_COMMENT = re.compile(r"(.*?\S)  +// (?!namespace|NOLINT)(.*)")
# The first line of a function's declaration.
FUNCTION = re.compile(r"\s*(?:template <|[^=]*\w\(|.*\boperator\b)")


def escaped(text: str) -> str:
    """`text`, in which Doxygen sees no command or tag. What is in backticks is left as it is."""
    return re.sub(r"(`[^`]*`)|([\\@<>&#%])", lambda match: match[1] or "\\" + match[2], text)


def marked_up(comment: list[str]) -> Iterator[str]:
    """A comment for Doxygen. A paragraph that is indented is an example."""
    for paragraph in "\n".join(comment).split("\n\n"):
        if paragraph.startswith("  "):
            paragraph = f"\\code\n{paragraph}\n\\endcode"
        else:
            paragraph = escaped(paragraph)
        yield from (f"/// {line}" for line in f"{paragraph}\n".split("\n"))


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())


def for_doxygen(header: str) -> Iterator[str]:
    """The lines of a header's copy. A comment covers the functions that follow it with no gap."""
    comment = ["/// \\file"]
    pending: list[str] = []
    shared_at = None  # The indent of the functions that `comment` covers.
    statement_ended = False
    for number, line in enumerate(header.splitlines()):
        if line.startswith("// NOLINT"):
            continue
        if match := COMMENT.fullmatch(line):
            pending.append(match[1])
            continue
        if pending:
            opens_file = len(pending) == number
            comment = (comment if opens_file else []) + list(marked_up(pending))
            yield from comment
            shared_at = indent_of(line) if FUNCTION.match(line) else None
            pending = []
        elif not line.strip() or (statement_ended and not FUNCTION.match(line)):
            shared_at = None
        elif statement_ended and indent_of(line) == shared_at and "  // " not in line:
            yield from comment
        trailing = TRAILING_COMMENT.fullmatch(line)
        yield f"{trailing[1]}  ///< {escaped(trailing[2])}" if trailing else line
        statement_ended = (trailing[1] if trailing else line).endswith((";", "}"))


def main() -> int:
    output = pathlib.Path(sys.argv[1] if len(sys.argv) > 1 else ROOT / "docs" / "api").resolve()
    output.mkdir(parents=True, exist_ok=True)
    subprocess.run([ROOT / "tools" / "setup.sh", "doxygen"], check=True)
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "main.dox").write_text(MAIN_PAGE, encoding="utf-8")
        for header in public_headers():
            text = (ROOT / header.removeprefix("lode/")).read_text("utf-8")
            (folder / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / header).write_text("\n".join(for_doxygen(text)) + "\n", encoding="utf-8")
        settings = (ROOT / "tools" / "Doxyfile").read_text("utf-8") + f'HTML_OUTPUT = "{output}"\n'
        status = subprocess.run(["doxygen", "-"], input=settings.encode(), cwd=folder).returncode
    if status == 0:
        print(f"Open {output / 'index.html'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
