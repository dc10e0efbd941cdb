"""The web page in Chromium, with 100,000 messages, 100 agents and 5,000 items.

A page is usable once it is painted and its script has run. A message has shown once the frame
that holds it begins. The first load is what signing in transfers, with an empty cache.
"""

import random
import sys
import time

from bench import board, dashboard
from bench import lab as kit
from hcom.chat.sending import Outgoing
from hcom.operations import chat
from tests.web.rig import Served, chromium, new_page

MESSAGES, ITEMS, LOADS = 100_000, 5000, 15
USABLE = """async () => {
    const painted = await new Promise((done) => new PerformanceObserver((list) => {
        const [entry] = list.getEntriesByName("first-contentful-paint");
        if (entry) done(entry.startTime);
    }).observe({type: "paint", buffered: true}));
    const [load] = performance.getEntriesByType("navigation");
    return Math.max(painted, load.domContentLoadedEventEnd);
}"""
TRANSFERRED = "performance.getEntries().reduce((sum, each) => sum + (each.transferSize ?? 0), 0)"
WATCH = """(words) => { window.shown = new Promise((done) => {
    const log = document.getElementById("log");
    const watcher = new MutationObserver(() => {
        if (!log.lastElementChild.textContent.includes(words)) return;
        watcher.disconnect();
        requestAnimationFrame(() => done(Date.now()));
    });
    watcher.observe(log, {childList: true});
})}"""


def large(lab):
    device = lab.device("large")
    folder = device.enter()
    device("connect")
    device("daemon", "stop")
    item = board.fill(device.dir, str(folder), ITEMS, chain=False)[0]
    device("daemon", "start")
    client = lab.client(device)
    dashboard.fill(client, MESSAGES)
    client.call(chat.send, [Outgoing(f"Done with `step{n}`", ["bigboss"]) for n in range(100)])
    served, page = Served(device), new_page(lab.enter_context(chromium()))
    page.goto(served.link)
    figures = {"first_load_kb": round(page.evaluate(TRANSFERRED) / 1000, 1)}
    paths = "/", "/chat", "/chat?q=first000", "/agents", "/agents/agent1", "/board", "/devices"
    for path in (*paths, f"/board/items/{item}", "/board?q=item+4242"):
        samples = []
        for _ in range(LOADS):
            assert page.goto(served.url + path).ok
            samples.append(page.evaluate(USABLE) / 1000)
            page.wait_for_timeout(300)
        figures[path] = kit.percentiles(samples)
    page.goto(f"{served.url}/chat")
    page.wait_for_timeout(1000)
    samples = []
    for number in range(100):
        page.evaluate(WATCH, words := f"news{number:03}")
        began = time.time()
        client.call(chat.send, [Outgoing(words, ["agent1"])])
        samples.append(page.evaluate("window.shown") / 1000 - began)
        page.wait_for_timeout(random.uniform(50, 150))
    figures["new_message"] = kit.percentiles(samples)
    figures["server_peak_mb"] = kit.peak_mb(served.process.pid)
    return figures


if __name__ == "__main__":
    kit.main({"large": large}, sys.argv[1:])
