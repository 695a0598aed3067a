#!/usr/bin/env bash
# Lays out and packs the package; //:package runs it.
#
#   make_archive.sh ARCHIVE TAGGER MODULES FILE...    objects, headers and *.in templates
set -euo pipefail

archive=$1 tagger=$2 modules=$3
shift 3
umask 022
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/bin" "$stage/lib/cmake/lode" "$stage/lib/pkgconfig"

version=$(sed -n 's/.* kVersion = "\(.*\)";/\1/p' version.h)
fill() { sed -e "s/@VERSION@/${version:?}/" -e "s/@MODULES@/$modules/" "$1"; }

objects=()
for file in "$@"; do
  name=$(basename "$file" .in)
  case $file in
    *.o) objects+=("$file") ;;
    *.h) install -D -m 644 "$file" "$stage/include/lode/$file" ;;
    *.pc.in) fill "$file" >"$stage/lib/pkgconfig/$name" ;;
    *.cmake.in) fill "$file" >"$stage/lib/cmake/lode/$name" ;;
  esac
done
# Appending, not replacing, since files in different folders share names.
ar qcsD "$stage/lib/liblode.a" "${objects[@]}"
install -s -m 755 "$tagger" "$stage/bin/lode-tagger"

tar -C "$stage" --sort=name --mtime=2000-01-01T00:00Z --owner=0 --group=0 --numeric-owner \
  -c bin include lib | gzip -n >"$archive"
