#!/usr/bin/env bash
# Uses the checkout's last commit from another Bazel workspace, whose flags would change the
# arithmetic if they reached Lode. The trained weights must have the bits of the checkout's build.
#
#   tests/packaging/workspace.sh [BAZEL_FLAG...]    for the checkout's own build
set -euo pipefail

root=$(realpath "$(dirname "$0")/../..")
"$root/tools/setup.sh" git python3
work=$(mktemp -d)
# shellcheck disable=SC2317  # The trap calls it.
clean_up() {
  (cd "$work/consumer" && bazel --output_base="$work/output" shutdown) || true
  chmod -R u+w "$work"
  rm -rf "$work"
}
trap clean_up EXIT

cp -r "$root/tests/packaging/consumer" "$work"
cd "$work/consumer"
mv BUILD.in BUILD
sed -e "s|@COMMIT@|$(git -C "$root" rev-parse HEAD)|" -e "s|@REMOTE@|file://$root|" WORKSPACE.in \
  >WORKSPACE
{
  echo "common --experimental_repository_disable_download"
  echo "build --nosandbox_debug --cxxopt=-std=c++14"
  echo "build --copt=-ffast-math --copt=-ffp-contract=fast --copt=-march=native --copt=-Werror"
  echo "build --linkopt=-ffast-math"
  echo "always --noenable_bzlmod"
} >.bazelrc

bazel --output_base="$work/output" test //...
bazel-bin/script
bazel-bin/train | tee "$work/actual"
(cd "$root" && bazel run "$@" //tests/packaging:consumer_program) >"$work/expected"
diff "$work/expected" "$work/actual"
echo "Another workspace gets the same bits."
