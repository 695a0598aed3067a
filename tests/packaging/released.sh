#!/usr/bin/env bash
# Compiles what users of release 0.1 wrote against an unpacked package: each header that was public
# then, and that release's examples, unchanged. Then each header that the manual names.
#
#   tests/packaging/released.sh PREFIX
set -euo pipefail

here=$(realpath "$(dirname "$0")")
root=$(realpath "$here/../..")
PKG_CONFIG_PATH=$(realpath "$1")/lib/pkgconfig
export PKG_CONFIG_PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

tar -xzf "$here/released/examples.tar.gz"
# These two belong to Bazel targets that the package leaves out.
for header in train/program.h train/mpi/mpi.h; do install -D "$root/$header" "lode/$header"; done
sed 's|.*|#include "lode/&"|' "$here/released/headers.txt" >headers.cc
grep -rhoE '\blode/[a-z0-9_/]+\.h\b' "$root/README.md" "$root/docs" | sort -u |
  sed 's|.*|#include "&"|' >documented.cc

read -ra flags < <(pkg-config --cflags lode)
printf '%s\n' ./*.cc examples/*.cc |
  xargs -P "$(nproc)" -n 1 "${CXX:-g++}" -fsyntax-only -I. "${flags[@]}"
echo "The released headers and examples compile."
