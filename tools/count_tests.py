"""Prints how many test cases passed and failed, given a --build_event_json_file of Bazel's."""

import json
import pathlib
import sys
from typing import Any
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def count(result: dict[str, Any]) -> tuple[int, int]:
    """One test program's passes and failures. A case that was skipped is neither."""
    passed = failed = 0
    for output in result.get("testActionOutput", []):
        if output["name"] != "test.xml":
            continue
        for case in ElementTree.parse(unquote(urlparse(output["uri"]).path)).iter("testcase"):
            if case.find("failure") is not None or case.find("error") is not None:
                failed += 1
            elif case.get("status") == "run" and case.get("result") != "skipped":
                passed += 1
    # It may have crashed, or leaked, with no case to blame.
    return passed, failed or int(result.get("status") != "PASSED")


def main() -> None:
    events = map(json.loads, pathlib.Path(sys.argv[1]).read_bytes().splitlines())
    counts = [count(event["testResult"]) for event in events if "testResult" in event]
    print(sum(passed for passed, _ in counts), sum(failed for _, failed in counts))


if __name__ == "__main__":
    main()
