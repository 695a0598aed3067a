#!/usr/bin/env python3
"""Writes compile_commands.json, for clangd and other editors. It needs no build.

Run it again after adding a source file.
"""

import json
import subprocess

from sources import ROOT, include_flags

WARNINGS = ["-Wall", "-Wextra", "-Wno-missing-field-initializers"]
COMPILERS = {"cc": ["g++", "-std=c++20"], "c": ["gcc", "-std=c11"]}


def main() -> None:
    folder = ROOT / ".cache" / "include"
    folder.mkdir(parents=True, exist_ok=True)
    flags = [*WARNINGS, *include_flags(folder)]
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.c", "*.cc"]
    files = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]
    commands = [
        {
            "directory": str(ROOT),
            "file": file,
            "arguments": [*COMPILERS[file.rpartition(".")[2]], *flags, "-c", file],
        }
        for file in files
    ]
    path = ROOT / "compile_commands.json"
    path.write_text(json.dumps(commands, indent=1) + "\n", encoding="utf-8")
    print(f"Wrote {path}, for {len(commands)} files")


if __name__ == "__main__":
    main()
