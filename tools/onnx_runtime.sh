#!/usr/bin/env bash
# Prints the folder of ONNX Runtime for C++ and Python, having installed it from conda-forge if it
# was missing. Only comparisons use it.
set -euo pipefail

prefix=${LODE_ONNX_RUNTIME:-${XDG_CACHE_HOME:-$HOME/.cache}/lode-onnx-runtime}
"$prefix/bin/python" -c 'import onnx, onnxruntime' 2>/dev/null ||
  micromamba create -y -q -p "$prefix" -c conda-forge onnx onnxruntime onnxruntime-cpp numpy >&2
echo "$prefix"
