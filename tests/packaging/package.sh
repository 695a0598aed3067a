#!/usr/bin/env bash
# Uses Lode as an installed package, from outside the checkout: through pkg-config, through CMake
# in a shared object, from C, and as its commands.
#
#   tests/packaging/package.sh [BAZEL_FLAG...]
set -euo pipefail

root=$(realpath "$(dirname "$0")/../..")
"$root/tools/setup.sh" cmake make
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cd "$root"
bazel build "$@" //:package
mkdir "$work/unpacked"
tar -C "$work/unpacked" -xzf bazel-bin/lode.tar.gz
# A relative prefix, typed in a folder of the checkout.
(cd tests && bazel run "$@" //:install -- "$(realpath --relative-to=. "$work")/installed")

cd "$work"
diff <(ls unpacked) <(printf '%s\n' bin include lib)
diff -r unpacked installed
mv installed "moved prefix"
cp -r "$root/tests/packaging/consumer" .
"$root/tests/packaging/find_package.sh" unpacked
if find unpacked/include -name internal -o -name plan -o -name run | grep .; then exit 1; fi

export PKG_CONFIG_PATH=$work/unpacked/lib/pkgconfig
read -ra flags < <(pkg-config --cflags --libs lode)
"${CXX:-g++}" -Wall -Wextra -Werror -Wno-missing-field-initializers consumer/{main,model}.cc \
  "${flags[@]}" -o train
./train | tee expected
grep -qF "Lode $(pkg-config --modversion lode)," expected
hooks=$root/tests/packaging/wrong_hooks.cc
read -ra flags < <(pkg-config --cflags lode)
"${CXX:-g++}" -fsyntax-only "${flags[@]}" "$hooks"
if "${CXX:-g++}" -fsyntax-only -DWRONG "${flags[@]}" "$hooks" 2>refusals; then exit 1; fi
diff <(sed -n 's|.*// says: ||p' "$hooks" | sort) \
  <(sed -n "s/.*error: static assert.*an op's \([A-Za-z]* must be\).*/\1/p" refusals | sort)
read -ra flags < <(pkg-config --cflags --libs lode_audio lode_onnx)
# Each header that the manual names is there, but for two whose targets only Bazel has.
grep -rhoE '\blode/[a-z0-9_/]+\.h\b' "$root/README.md" "$root"/docs/*.md | sort -u |
  grep -vE 'train/(program|mpi/mpi)\.h' | sed 's|.*|#include "&"|' >documented.h
"${CXX:-g++}" -include documented.h "$root/tests/packaging/parts.cc" "${flags[@]}" -o parts
./parts
read -ra flags <<<"$(pkg-config --cflags --libs lode_c) ${LDFLAGS:-}"
"${CC:-gcc}" -std=c99 -Wall -Wextra -pedantic -Werror "$root/examples/c_host.c" "${flags[@]}" -o host
head -c 400 /dev/zero | ./host amp.safetensors >rows
[[ $(wc -c <rows) == 400 ]]
[[ $(readelf -d host) == *"[liblode_c.so.0]"* ]]
unpacked/bin/lode-model onnx amp.safetensors again.onnx
cmp amp.onnx again.onnx
unset PKG_CONFIG_PATH

cp "$root/examples/c_host.c" "$root/tests/packaging/parts.cc" consumer
cmake -S consumer -B build -DCMAKE_PREFIX_PATH="$work/moved prefix" -DCMAKE_CXX_FLAGS=-Ofast
cmake --build build --parallel "$(nproc)"
(cd build && ./parts)
cmp amp.onnx build/amp.onnx
cmp wet.wav build/wet.wav
build/train | diff expected -
head -c 400 /dev/zero | build/host amp.safetensors | cmp rows -

for _ in {1..40}; do printf 'the\tDET\ncat\tNOUN\nsleeps\tVERB\n\n'; done >words.conll
unpacked/bin/lode-tagger train --train=words.conll --dev=words.conll --model=model.safetensors
unpacked/bin/lode-tagger tag --model=model.safetensors --input=words.conll | diff words.conll -
echo "The package works."
