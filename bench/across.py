"""Across the relay: latency, throughput, catching up, and traffic as a group grows."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench import lab as kit
from hcom.chat.sending import Outgoing
from hcom.operations import agents, chat
from tests import groups
from tests.devices import until


def texts(count):
    """Numbered messages, mostly short and now and then long."""
    rng = random.Random(count)
    sizes = (min(8000, int(rng.lognormvariate(3.5, 1))) for _ in range(count))
    return [f"{number} {rng.randbytes(size).hex()}" for number, size in enumerate(sizes)]


def resident(lab):
    """From a resident client's call on one device to one's return on another."""
    a, b = map(lab.client, lab.group(2))
    samples = []
    with ThreadPoolExecutor() as pool:

        def arrival():
            b.acts_as = "a1"
            letters = b.call(chat.take, 10, 1).letters
            moment = time.perf_counter()
            b.call(chat.confirm, [letters[0].event_id])
            return moment

        for text in texts(200):
            waiting = pool.submit(arrival)
            time.sleep(random.uniform(0.02, 0.08))
            start = time.perf_counter()
            a.call(chat.send, [Outgoing(text, ["a1"])])
            samples.append(waiting.result() - start)
    return kit.percentiles(samples)


def throughput(count, batch, lab):
    """Durable sends through the API, until the other device's reader has acknowledged all."""
    a, b = map(lab.client, lab.group(2))
    sent, got = texts(count), []
    with ThreadPoolExecutor() as pool:
        start = time.perf_counter()
        sending = pool.submit(
            lambda: [kit.send_batches(a, "a1", sent[n : n + batch]) for n in range(0, count, batch)]
        )
        while len(got) < count:
            got += kit.take(b, "a1")
        seconds = time.perf_counter() - start
        sending.result()
    assert got == sent
    return {"messages_per_s": round(count / seconds)}


def backlog(count, lab):
    """From `relay on` until all that was missed is in the store."""
    a, b = lab.group(2)
    b("relay", "off")
    sent, reader = texts(count), lab.client(b)
    kit.send_batches(lab.client(a), "a1", sent)
    start = time.perf_counter()
    b("relay", "on")
    until(lambda: reader.call(agents.cards, "a1")[0].unread_count == count, timeout=300)
    seconds = time.perf_counter() - start
    peaks = [kit.peak_mb(device.daemon_pid()) for device in (a, b)]
    got = []
    while len(got) < count:
        got += kit.take(reader, "a1")
    assert got == sent
    return {"seconds": round(seconds, 2), "peak_mb_sender_receiver": peaks}


def growth(count, lab):
    """Broker bytes for a 100-byte message that is read, and for an idle minute."""
    start = time.perf_counter()
    devices = lab.group(count)
    formed = time.perf_counter() - start
    for device in devices:
        device("send", "hello")
    groups.settle(*devices)
    for device in devices:
        assert len(device.lines("events", "--search", "hello", "--last", 100)) == count
    a, b = map(lab.client, devices[:2])
    kit.take(b, "a1")
    groups.settle(*devices)
    time.sleep(12)
    marks = [lab.broker_bytes()]
    for _ in range(20):
        kit.send_batches(a, "a1", [random.randbytes(50).hex()])
        kit.take(b, "a1")
        time.sleep(0.3)
    time.sleep(12)
    marks.append(lab.broker_bytes())
    time.sleep(60)
    marks.append(lab.broker_bytes())
    return {
        "forming_s": round(formed, 1),
        "message_in_out": [
            (after - before) // 20 for before, after in zip(*marks[:2], strict=True)
        ],
        "idle_minute_in_out": [after - before for before, after in zip(*marks[1:], strict=True)],
    }


def gone(lab):
    """Bytes into the broker per message while a third device stays away and its backlog grows."""
    devices = lab.group(3)
    devices[2].kill_daemon()
    a, b = map(lab.client, devices[:2])
    costs = []
    for _ in range(8):  # Enough to see a mailbox slot fill and the next begin.
        before = lab.broker_bytes()[0]
        for _ in range(30):
            kit.send_batches(a, "a1", [random.randbytes(50).hex()])
            kit.take(b, "a1")
            time.sleep(0.3)
        costs.append((lab.broker_bytes()[0] - before) // 30)
        kit.send_batches(a, "a2", texts(5000))
        groups.settle(*devices[:2])
        time.sleep(12)
    before = lab.broker_bytes()[0]
    time.sleep(60)
    return {"per_message_every_5000": costs, "idle_minute_in": lab.broker_bytes()[0] - before}


SCENARIOS = {
    "resident": resident,
    "throughput_batched": partial(throughput, 50_000, 1000),
    "throughput_single": partial(throughput, 5000, 1),
    **{f"backlog_{count}": partial(backlog, count) for count in (10_000, 100_000)},
    **{f"devices_{count}": partial(growth, count) for count in (2, 5, 10, 25)},
    "gone": gone,
}

if __name__ == "__main__":
    kit.main(SCENARIOS, sys.argv[1:])
