#!/usr/bin/env bash
# Lays out and packs the package; //:package runs it.
#
#   make_archive.sh ARCHIVE @NAME@=TEXT... PLACE=FILE...
#
# TEXT stands for @NAME@ in the templates.
#
# PLACE is a path in the package: of a binary, of a filled-in template, or of a static library that
# gets the object. It may also be `include`, for a public header, or `whole`, for an object that
# every program must link.
set -euo pipefail

archive=$1
shift
umask 022
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/bin" "$stage/lib/cmake/lode" "$stage/lib/pkgconfig"

version=$(sed -n 's/.* kVersion = "\(.*\)";/\1/p' version.h)
fill=(sed -e "s/@VERSION@/${version:?}/")

# Installs a header and those that it includes.
add_header() {
  [[ ! -e $stage/include/lode/$1 ]] || return 0
  install -D -m 644 "$1" "$stage/include/lode/$1"
  local included
  while read -r included; do
    add_header "$included"
  done < <(sed -n 's|^#include "lode/\([^"]*\)".*|\1|p' "$1")
}

whole=()
for item in "$@"; do
  place=${item%%=*} file=${item#*=}
  case $place in
    @*@) fill+=(-e "s/$place/$file/") ;;
    include) add_header "$file" ;;
    whole) whole+=("$file") ;;
    # Appending, since files in different folders share names. With `s`, it would replace them.
    *.a) ar qcD "$stage/$place" "$file" ;;
    *.pc | *.cmake) "${fill[@]}" "$file" >"$stage/$place" ;;
    # The linker looks for the name without the version.
    *.so.*)
      install -s -m 755 "$file" "$stage/$place"
      ln -s "${place##*/}" "$stage/${place%.so.*}.so"
      fill+=(-e "s/@SONAME@/${place##*/}/")
      ;;
    *) install -s -m 755 "$file" "$stage/$place" ;;
  esac
done
# Ops join the registry through static initialisers, and a linker takes from an archive only the
# members that a program names. As one member they all come with `LoadFunction`.
ld -r -o "$stage/ops.o" "${whole[@]}"
ar qcD "$stage/lib/liblode.a" "$stage/ops.o"

tar -C "$stage" --sort=name --mtime=2000-01-01T00:00Z --owner=0 --group=0 --numeric-owner \
  -c bin include lib | gzip -n >"$archive"
