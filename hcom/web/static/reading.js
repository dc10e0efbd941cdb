// Times in the browser's own zone, and telling hcom which messages the human has seen.
import { whenChanged, $, $$ } from "./dom.js";
import { act } from "./forms.js";

const clock = new Intl.DateTimeFormat([], { timeStyle: "short" });
const whole = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const day = new Intl.DateTimeFormat([], { weekday: "long", day: "numeric", month: "long" });

whenChanged(() => {
  for (const time of $$("time:not([title])")) {
    const when = new Date(time.dateTime);
    time.textContent = ("full" in time.dataset ? whole : clock).format(when);
    time.title = whole.format(when);
    time.dataset.day = day.format(when);
  }
  let before;
  for (const post of $$("#log > li")) {
    const its = $("time", post).dataset.day;
    if (its === before) delete post.dataset.day;
    else post.dataset.day = before = its;
  }
});

// A message is read once its end is on screen, in a window that has the focus.
const onScreen = new Set();
const reported = new Set();
const ends = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) isIntersecting ? onScreen.add(target) : onScreen.delete(target);
  report();
});

function report() {
  if (document.hidden || !document.hasFocus()) return;
  const ids = [...onScreen].filter((end) => end.isConnected).map((end) => end.dataset.message).filter((id) => !reported.has(id));
  if (!ids.length) return;
  for (const id of ids) {
    reported.add(id);
    document.getElementById(`post-${id}`)?.setAttribute("data-fresh", "");
  }
  act("seen", ids.map((id) => ["message", id])).catch(() => ids.forEach((id) => reported.delete(id)));
}

whenChanged(() => {
  const unread = $$(".mark.unread").map((mark) => $(".end", mark.closest("[id^=post-]")));
  for (const end of [...unread, ...$$(".end[data-always]")]) if (end) ends.observe(end);
  report();
});
addEventListener("focus", report);
