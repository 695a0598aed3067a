#!/usr/bin/env bash
# Checks formatting, runs the linters, and checks Python's types.
#
#   tools/lint.sh [FILE...]    by default, every file that Git does not ignore
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
files=()
for file in "$@"; do files+=("$(realpath -e --relative-to="$root" "$file")"); done
cd "$root"
if ((${#files[@]} == 0)); then
  mapfile -t files < <(git ls-files --cached --others --exclude-standard)
  ((${#files[@]})) || exit 1
fi
tools/setup.sh clang-format-19 clang-tidy-22 flake8 git mypy python3 shellcheck

formatted=() cpp=() shell=() python=() typed=()
for file in "${files[@]}"; do
  [[ -f $file ]] || continue
  case $file in
    # These are in C, or need a peer's headers.
    *.c | *.cpp | c.h) formatted+=("$file") ;;
    *.cc | *.h) formatted+=("$file") cpp+=("$file") ;;
    *.sh | .ci/*) shell+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
  esac
done

failed=()
# check NAME COUNT COMMAND...: runs the command, unless it would get no files.
check() {
  (($2 > 0)) || return 0
  echo "$1: $2 files"
  "${@:3}" || failed+=("$1")
}

# Debian's own Python has Debian's linters; another may come first on the PATH.
check clang-format ${#formatted[@]} clang-format-19 --dry-run --Werror "${formatted[@]}"
check shellcheck ${#shell[@]} shellcheck --external-sources "${shell[@]}"
check flake8 ${#python[@]} /usr/bin/python3 -m flake8 "${python[@]}"
check mypy ${#typed[@]} /usr/bin/python3 -m mypy "${typed[@]}"
check clang-tidy ${#cpp[@]} /usr/bin/python3 tools/tidy.py "${cpp[@]}"

if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
