#!/usr/bin/env bash
# Cross-builds Lode for arm64, and checks under qemu that training gives x86-64's bits in each
# precision, and that the library's tests pass.
#
#   tools/arm.sh [BAZEL_FLAG...]
set -euo pipefail

cd "$(dirname "$0")/.."
tools/setup.sh g++-aarch64-linux-gnu qemu-user
cache=${LODE_ARM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lode-arm64}
root=$cache/root

# Debian's arm64 libraries, in a folder of their own: real multiarch would upgrade the host's libc.
# Their headers are the host's.
unpack() {
  rm -rf "$root" "$cache/apt"
  mkdir -p "$root" "$cache"/apt/{lists,archives}/partial
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State=$cache/apt" -o "Dir::Cache=$cache/apt" -o Dir::State::status=/dev/null
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update || echo "Going on with the package lists that came." >&2
  "${apt[@]}" install -y --download-only --no-install-recommends "$@"
  local file
  for file in "$cache"/apt/archives/*.deb; do
    # The cross compiler has its own.
    [[ $file == */libc6-dev_* ]] || dpkg-deb -x "$file" "$root"
  done
  find "$root" -type l -lname '/*' | while read -r file; do
    ln -sfn "$root$(readlink "$file")" "$file"
  done
  rm -rf "$cache/apt"
  echo "$*" >"$root/packages"
}
packages=(libabsl-dev libgmock-dev libhwy-dev libspdlog-dev libtbb-dev libutf8proc-dev zlib1g-dev)
grep -qsxF "${packages[*]}" "$root/packages" || unpack "${packages[@]}"

# Bazel takes the linker and the assembler from the compiler's folder.
mkdir -p "$cache/bin"
for tool in ar as gcc ld ld.gold nm strip; do
  ln -sfn "$(command -v "aarch64-linux-gnu-$tool")" "$cache/bin/$tool"
done
bazel=(env "CC=$cache/bin/gcc" "PATH=$cache/bin:$PATH"
  bazel --output_base="$cache/output" --max_idle_secs=30)
flags=("$@" "--symlink_prefix=$cache/bazel-" "--run_under=qemu-aarch64 -L $root")
for folder in "$root"/{usr/,}lib/aarch64-linux-gnu; do
  flags+=("--linkopt=-L$folder" "--linkopt=-Wl,-rpath-link,$folder")
done

program=//tests/packaging:consumer_program
arm=$("${bazel[@]}" run "${flags[@]}" $program | grep float32)
x86=$(bazel run "$@" $program | grep float32)
printf 'arm64:  %s\nx86-64: %s\n' "$arm" "$x86"
[[ $arm == "$x86" ]]

# The others start programs, which would not run under qemu, or need further libraries.
"${bazel[@]}" test "${flags[@]}" --test_timeout=3600 --build_tests_only --keep_going -- \
  //tests/{autograd,corpora,data,framework,graph,nn,ops,rnn,train}:all
"${bazel[@]}" shutdown
