#!/usr/bin/env bash
# Checks which requests of `find_package` an unpacked package serves, and which targets it gives.
#
#   tests/packaging/find_package.sh PREFIX
set -euo pipefail

prefix=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
version=$(sed -n 's/^Version: //p' "$prefix/lib/pkgconfig/lode.pc")
failed=0

# expect RESULT LANGUAGE REQUEST...: after each request in turn, a project in LANGUAGE has these
# targets. RESULT may instead be a part of CMake's error. `before` is CMake code to run first.
expect() {
  {
    echo "cmake_minimum_required(VERSION 3.19)"
    echo "project(user $2)"
    echo "${before:-}"
    printf 'find_package(lode %s)\n' "${@:3}"
    echo "get_directory_property(targets IMPORTED_TARGETS)"
    echo 'list(FILTER targets INCLUDE REGEX "^lode::")'
    echo "list(SORT targets)"
    # shellcheck disable=SC2016  # CMake expands it.
    echo 'message("[${targets}]")'
  } >"$work/CMakeLists.txt"
  # The folder keeps what CMake has learnt of the compiler, but not of any package.
  local output
  output=$(cmake -S "$work" -B "$work/$2" -U '*lode*' -DCMAKE_PREFIX_PATH="$prefix" 2>&1) || true
  if [[ $(tr -s ' \n' ' ' <<<"$output") != *"$1"* ]]; then
    printf 'find_package(lode %s) in %s: expected "%s", but got\n%s\n' "${*:3}" "$2" "$1" "$output"
    failed=1
  fi
}

for request in "" 0.1 0.0.1 "$version EXACT" "0.1...$version" "0.0.1...<99"; do
  expect "[lode::c]" C "$request REQUIRED"
done
for request in 99 0.0.1...0.0.5 "0.0.1...<$version" 98...99 "0.0.1 EXACT"; do
  expect "were considered but not accepted" C "$request REQUIRED"
done

expect "[lode::audio;lode::c;lode::lode;lode::onnx]" CXX "0.1 REQUIRED"
expect "[lode::audio;lode::c;lode::lode]" CXX "REQUIRED COMPONENTS c" "REQUIRED COMPONENTS audio"
expect '"nonsense" does not exist' CXX "REQUIRED COMPONENTS lode nonsense"
expect "[lode::c]" CXX "REQUIRED COMPONENTS c OPTIONAL_COMPONENTS nonsense"

# A machine that has the modules, but not ONNX.
before="set(CMAKE_FIND_LIBRARY_SUFFIXES .absent)" \
  expect '"onnx" needs the library onnx' CXX "REQUIRED COMPONENTS onnx"

# A machine that has none of the modules.
export PKG_CONFIG_LIBDIR=$work
expect "[lode::c]" C "0.1 REQUIRED"
expect "[lode::c]" CXX "REQUIRED COMPONENTS c OPTIONAL_COMPONENTS audio"
expect '"lode" needs pkg-config, and these modules: absl' CXX "0.1 REQUIRED"
expect '"onnx" needs pkg-config' CXX "REQUIRED COMPONENTS onnx"
exit "$failed"
