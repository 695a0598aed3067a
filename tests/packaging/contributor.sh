#!/usr/bin/env bash
# Checks what CONTRIBUTING.md promises of the build and the tools.
#
#   tests/packaging/contributor.sh [BAZEL_FLAG...]
set -euo pipefail

cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

bazel build "$@" //examples:pronounce
PATH=$work:$PATH bazel build "$@" --check_up_to_date //examples:pronounce
echo "Another PATH builds nothing again."

tools/api_reference.py "$work/api"
# A file's comment, a function's, a field's, and that of a function in C.
for text in "The two layers that are one matrix" "The vector of each int64 id" \
  "for a size that differs" "How many tensors the model takes"; do
  grep -rqF "$text" "$work/api" || { echo "The reference lacks \"$text\"." >&2 && exit 1; }
done
if grep -rlF CompileModel "$work/api"; then
  echo "The reference shows what is internal." >&2
  exit 1
fi

tools/compile_commands.py
/usr/bin/python3 - <<'PYTHON'
import json, subprocess
commands = {entry["file"]: entry for entry in json.load(open("compile_commands.json"))}
for file in ("examples/c_host.c", "ops/simd/mask.cc", "serve/onnx/export/builder.cc"):
    entry = commands[file]
    subprocess.run([*entry["arguments"], "-fsyntax-only"], cwd=entry["directory"], check=True)
PYTHON
echo "The commands compile."
