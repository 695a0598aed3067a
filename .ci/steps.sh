# shellcheck shell=bash
# What `run` and `full` share: running steps, and counting them. The last line of the output counts
# each test case, and each other check once.

passed=0
failed=0
summary=()

finish() {
  printf '%s\n' "" "${summary[@]}" "$passed passed, $failed failed"
  exit $((failed > 0))
}

# run NAME COMMAND...
run() {
  local start=$SECONDS status=0 verdict=FAILED
  echo "==== $1"
  "${@:2}" || status=$?
  ((status != 0)) || verdict=ok
  summary+=("$(printf '%-6s %5d s  %s' "$verdict" $((SECONDS - start)) "$1")")
  return "$status"
}

# check NAME COMMAND...: counts as one.
check() {
  if run "$@"; then
    passed=$((passed + 1))
  else
    failed=$((failed + 1))
    return 1
  fi
}

# tests NAME COMMAND...: counts the cases of a Bazel command, to which it appends a flag.
tests() {
  local events good bad status=0
  events=$(mktemp)
  run "$@" --build_event_json_file="$events" || status=$?
  read -r good bad < <(/usr/bin/python3 tools/count_tests.py "$events") || good=0 bad=0
  rm -f "$events"
  # A build that broke, or ran nothing, leaves no failed case to count.
  if ((bad == 0 && (status != 0 || good == 0))); then bad=1; fi
  passed=$((passed + good))
  failed=$((failed + bad))
}
