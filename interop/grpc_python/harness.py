"""The lines that are exchanged with the harness."""

import json
import threading

_talking = threading.Lock()


def errand(errand: str, /, **arguments: object) -> object:
    with _talking:
        print(json.dumps({"errand": errand, "arguments": arguments}), flush=True)
        return json.loads(input())


def report(scenario: str, failure: str | None) -> None:
    with _talking:
        print(json.dumps({"scenario": scenario, "failure": failure}), flush=True)
