"""Across the relay: how soon a request shows on another device, and its answer takes effect.

Both count a real hook process: the first from its start, and the second until it has printed.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from bench import lab as kit
from hcom.operations import steering
from hcom.steering.records import Choice
from tests.devices import until
from tests.sessions.played import Played, decision

RUNS = 100


def approval(lab):
    laptop, server = lab.group(2)
    server("config", "relay_control", "steer")
    nova, client = Played(server).join("nova"), lab.client(laptop)
    shows, takes_effect = [], []
    with ThreadPoolExecutor() as pool:
        for number in range(RUNS):
            waiting = pool.submit(client.call, steering.pending, 10)
            time.sleep(0.1)
            start = time.perf_counter()
            hook = nova.asks(command=f"make test{number}")
            (request,) = waiting.result()
            shows.append(time.perf_counter() - start)
            assert request.detail == f"make test{number}"
            time.sleep(0.1)
            start = time.perf_counter()
            client.call(steering.decide, request.id, Choice.APPROVE, [], request.digest)
            assert decision(hook) == {"behavior": "allow"}
            takes_effect.append(time.perf_counter() - start)
            until(lambda: not client.call(steering.pending))
    return {"shows": kit.percentiles(shows), "takes_effect": kit.percentiles(takes_effect)}


if __name__ == "__main__":
    kit.main({"approval": approval}, sys.argv[1:])
