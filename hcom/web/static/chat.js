// The chat: new and older posts, and replying.
import { changed, on, parse, $, $$ } from "./dom.js";
import { keepDraft } from "./forms.js";
import { connect } from "./live.js";
import { ask } from "./server.js";

// Posts kept while the newest is followed.
const KEEP = 300;

if ($("#log")) {
  followLog($("#history"), $("#log"), $("#older"), $("#newest"));
  compose($("form.composer"));
}

function followLog(history, log, older, newest) {
  const idOf = (each) => Number(each.dataset.id);
  const stamp = (each) => each && $("time", each).dateTime;
  let isAtEnd = true;
  let top = 0;
  const toEnd = () => {
    history.scrollTop = history.scrollHeight;
    top = history.scrollTop;
    isAtEnd = newest.hidden = true;
  };
  history.onscroll = () => {
    // Only scrolling up leaves the end. A picture that loads also moves the end away.
    const isNear = history.scrollHeight - history.scrollTop - history.clientHeight < 40;
    isAtEnd = isNear || (isAtEnd && history.scrollTop >= top);
    top = history.scrollTop;
    if (isAtEnd) newest.hidden = true;
  };
  newest.onclick = toEnd;
  $("form.composer").addEventListener("sent", toEnd);
  const sizes = new ResizeObserver(() => isAtEnd && toEnd());
  sizes.observe(log);
  sizes.observe(history);
  toEnd();

  document.addEventListener("log", ({ detail: news }) => {
    const posts = [...parse(news.posts).children];
    // What the page has must run into what is new without a gap, and be from the same store.
    const overlaps = posts.length && stamp(document.getElementById(posts[0].id)) === stamp(posts[0]);
    if (!news.follows && !overlaps) {
      log.replaceChildren();
      older.hidden = !news.has_older;
    }
    const last = log.lastElementChild ? idOf(log.lastElementChild) : 0;
    const added = posts.filter((each) => idOf(each) > last);
    log.append(...added);
    for (const [id, html] of Object.entries(news.marks)) $(`#mark-${id}`)?.replaceWith(parse(html));
    for (const each of [...log.children]) {
      const isSpare = isAtEnd && log.children.length > KEEP;
      if (idOf(each) > news.floor && !isSpare) break;
      each.remove();
      older.hidden = !isSpare;
    }
    if (isAtEnd) toEnd();
    else if (added.length) newest.hidden = false;
  });

  older.onclick = async () => {
    const first = log.firstElementChild;
    if (older.ariaBusy || !first) return;
    older.ariaBusy = "true";
    try {
      const address = new URL(location.href);
      address.searchParams.set("before", idOf(first));
      const page = parse(await (await ask(address)).text());
      if (first !== log.firstElementChild) return;
      const fromEnd = history.scrollHeight - history.scrollTop;
      log.prepend(...$$("#log > li", page));
      older.hidden = $("#older", page).hidden;
      changed();
      history.scrollTop = history.scrollHeight - fromEnd;
      connect(); // To follow the delivery of these too.
    } finally {
      older.ariaBusy = null;
    }
  };
  const nearTop = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && older.click(), {
    root: history,
    rootMargin: "600px",
  });
  nearTop.observe(older);
}

function compose(form) {
  const { text, reply_to, reply_label } = form.elements;

  function show() {
    $("#replying").hidden = !reply_to.value;
    $("#replying span").textContent = reply_label.value;
  }
  function replyTo(id, label) {
    reply_to.value = id;
    reply_label.value = label;
    keepDraft(form);
    show();
    text.focus();
  }
  on("click", "[data-reply]", (button) => {
    const words = $(".prose", button.closest("li")).textContent.slice(0, 120);
    replyTo(button.dataset.reply, `Replying to ${button.dataset.sender}: ${words}`);
  });
  $("#replying button").onclick = () => replyTo("", "");
  form.addEventListener("sent", show);
  show();
}
