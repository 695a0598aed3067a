#!/usr/bin/env bash
# Builds, tests and packages a fresh clone of the last commit with conda-forge's current compiler and
# libraries. The trained float32 weights must have the bits of the checkout's build.
#
#   tests/packaging/conda.sh
#
# That compiler looks neither in /usr/include nor in its own prefix, so a header that the build fails
# to declare is an error. It needs micromamba.
set -euo pipefail

root=$(realpath "$(dirname "$0")/../..")
"$root/tools/setup.sh" git make
expected=$(cd "$root" && bazel run --config=strict //tests/packaging:consumer_program | grep float32)

work=$(mktemp -d)
# shellcheck disable=SC2317  # The trap calls it.
clean_up() {
  (cd "$work/clone" && bazel clean --expunge) || true
  rm -rf "$work"
}
trap clean_up EXIT
git clone -q "$root" "$work/clone"
cd "$work/clone"

prefix=$work/conda
packages=(benchmark cmake eigen ffmpeg gmock gtest gxx_linux-64 libabseil libhwy libonnx libprotobuf
  libsentencepiece libutf8proc nlohmann_json openmpi soxr spdlog tbb-devel zlib)
micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "${packages[@]}"
micromamba list -p "$prefix" | grep -E "^ *($(IFS='|'; echo "${packages[*]}")) "

export PATH=$prefix/bin:$PATH
export CC=$prefix/bin/x86_64-conda-linux-gnu-gcc CXX=$prefix/bin/x86_64-conda-linux-gnu-g++
export PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig:$prefix/share/pkgconfig
# This linker looks for the libraries that liblode_c.so loads in its own sysroot. Activating the
# environment would set this flag too, among others that could hide a fault.
export LDFLAGS=-Wl,-rpath-link,$prefix/lib
# The tests of MPI must start this mpirun.
bazel test --test_env=PATH --keep_going //...
tests/packaging/package.sh

actual=$(bazel run //tests/packaging:consumer_program | grep float32)
printf 'conda-forge: %s\nthe system:  %s\n' "$actual" "$expected"
[[ $actual == "$expected" ]]
