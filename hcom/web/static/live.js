// Keeping the page current. hcom/web/live.py describes the events.
import { changed, on, parse, patch, $, $$ } from "./dom.js";
import { ask, recognise, setThere } from "./server.js";

const RETRY_MS = 1000;
const SILENCE_MS = 12000;
// A button that has just moved under the pointer was not the one aimed at.
const STEADY_MS = 600;

const tabs = new BroadcastChannel("waiting");
let source, timer, opening, giveUpTurn, isLost, wanted;

function showWaiting(count) {
  document.title = (count ? `(${count}) ` : "") + document.title.replace(/^\(\d+\) /, "");
}
tabs.onmessage = (event) => showWaiting(event.data);

const showProblem = (html) => patch($("#problem"), parse(html));
const showLost = () => showProblem(`The connection is lost. ${wanted ? "That page opens when it is back." : "Trying again…"}`);

// The browser's own error page would never catch up.
function putOff(event, address) {
  if (!isLost || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  wanted = address;
  showLost();
}
on("click", "a[href]:not([target])", (link, event) => putOff(event, link.href));
on("submit", "form:not([method])", (form, event) => putOff(event, `${form.action}?${new URLSearchParams(new FormData(form))}`));

function hear(update) {
  isLost = false;
  setThere(true);
  if (wanted) location.assign(wanted);
  else if (update.reload) location.reload();
  wanted = null;
  if ("problem" in update) showProblem(update.problem);
  if ("waiting" in update) {
    showWaiting(update.waiting);
    tabs.postMessage(update.waiting);
  }
  for (const [id, html] of Object.entries(update.regions ?? {})) {
    const region = document.getElementById(id);
    if (!region) continue;
    const before = $$(":scope > [id]", region).map((each) => each.id).join();
    patch(region, parse(html));
    if (before === $$(":scope > [id]", region).map((each) => each.id).join()) continue;
    if ("reload" in region.dataset) location.reload();
    if ("steady" in region.dataset) {
      region.classList.add("moving");
      setTimeout(() => region.classList.remove("moving"), STEADY_MS);
    }
  }
  if (update.log) document.dispatchEvent(new CustomEvent("log", { detail: update.log }));
  changed();
}

function close() {
  source?.close();
  clearTimeout(timer);
  opening = null;
}

function hangUp() {
  close();
  setThere(false);
}

function open() {
  close();
  timer = setTimeout(lost, SILENCE_MS);
  const mine = (opening = recognise());
  mine.then(() => mine === opening && listen(), () => mine === opening && lost());
}

function listen() {
  const address = new URL(location.href);
  address.searchParams.set("build", document.body.dataset.build);
  address.searchParams.set("unsettled", $$("[data-unsettled]").slice(-500).map((each) => each.dataset.unsettled));
  if (document.hidden) address.searchParams.set("hidden", "1");
  source = new EventSource(address);
  source.onmessage = (event) => {
    clearTimeout(timer);
    timer = setTimeout(lost, SILENCE_MS);
    hear(JSON.parse(event.data));
  };
  source.onerror = () => {
    lost();
    // An EventSource does not tell why it failed.
    ask("session").then((response) => response.status === 401 && location.reload(), () => {});
  };
}

function lost() {
  hangUp();
  isLost = true;
  showLost();
  timer = setTimeout(open, RETRY_MS);
}

// A browser allows six connections to a site. So hidden tabs take turns to hold one, for the title.
export function connect() {
  giveUpTurn?.();
  if (!document.hidden) return open();
  hangUp();
  const turn = new AbortController();
  giveUpTurn = () => turn.abort();
  const hold = () => new Promise((release) => {
    turn.signal.onabort = release;
    open();
  });
  navigator.locks.request("hidden tab", { signal: turn.signal }, hold).catch(() => {});
}

document.addEventListener("visibilitychange", connect);
addEventListener("online", connect);
addEventListener("offline", lost);
addEventListener("pagehide", () => {
  giveUpTurn?.();
  hangUp();
});
addEventListener("pageshow", (event) => event.persisted && connect());
