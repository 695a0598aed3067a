#!/usr/bin/env bash
# Installs whatever is missing to build Lode, its examples and its tests.
#
#   tools/setup.sh [PACKAGE...]    also these Debian packages
set -euo pipefail

packages=(
  asterisk-core-sounds-en-wav
  bazel-bootstrap
  g++
  libabsl-dev
  libavformat-dev
  libbenchmark-dev
  libeigen3-dev
  libgmock-dev
  libgtest-dev
  libhwy-dev
  libonnx-dev
  libonnx-testdata
  libopenmpi-dev
  libprotobuf-dev
  libsentencepiece-dev
  libsoxr-dev
  libspdlog-dev
  libtbb-dev
  libutf8proc-dev
  nlohmann-json3-dev
  openmpi-bin
  pkg-config
  pocketsphinx-en-us
  python3
  zlib1g-dev
  "$@"
)

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
  echo "This system has no apt. Install its equivalents of these Debian 12 packages:" >&2
  printf '  %s\n' "${packages[@]}" >&2
  exit 1
fi

# A package may also be there as what another provides, as pkgconf provides pkg-config.
present=$(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides}\n' |
  sed -n 's/^installed //p' | tr -s ', ' '\n')
missing=()
for package in "${packages[@]}"; do
  # A Bazel from elsewhere is left alone.
  [[ $package == bazel-bootstrap ]] && command -v bazel >/dev/null && continue
  grep -qxF -- "$package" <<<"$present" || missing+=("$package")
done
((${#missing[@]})) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  apt=(sudo "${apt[@]}")
fi

echo "Installing ${missing[*]}" >&2
"${apt[@]}" update >&2 || echo "Going on with the package lists as they are." >&2
"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2
