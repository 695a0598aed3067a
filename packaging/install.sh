#!/usr/bin/env bash
# Unpacks the package under a prefix: bazel run //:install -- PREFIX
set -euo pipefail

if (($# != 1)) || [[ -z $1 || $1 == -* ]]; then
  echo "usage: bazel run //:install -- PREFIX" >&2
  exit 2
fi
archive=$PWD/lode.tar.gz
cd "${BUILD_WORKING_DIRECTORY:?run it with bazel run}"
mkdir -p -- "$1"
# Folders that are there already, such as /usr/local/lib, keep their permissions and links. Headers
# get today's date, so that what was built on older ones is built again.
tar -C "$1" --no-same-owner --no-overwrite-dir --keep-directory-symlink --touch -xzf "$archive"
echo "Installed Lode in $(realpath -- "$1")"
