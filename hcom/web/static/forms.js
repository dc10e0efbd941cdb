// Sending forms, and keeping their drafts. A form with an id has a draft, named by that id.
import { on, make, parse, whenChanged, $, $$ } from "./dom.js";
import { ask, hex } from "./server.js";

const { realm, key } = document.body.dataset;
const KEY = `${realm}:key`;
const TOAST_MS = 6000;
const SLOW_MS = 2000;
const NO_ANSWER = "hcom did not answer. Try again: it will not happen twice.";

if (key) {
  localStorage.setItem(KEY, key);
  delete document.body.dataset.key;
  history.replaceState(null, "", document.baseURI);
}
localStorage.setItem(`${realm}:base`, new URL(document.baseURI).pathname); // For entrance.js.

// The time and ten random bytes, as hex. The server acts once for each.
export const newId = () => Date.now().toString(16).padStart(12, "0") + hex(crypto.getRandomValues(new Uint8Array(10)));

// What `post` throws. The server words its own refusals as HTML.
const refusal = (...shown) => Object.assign(new Error("refused"), { shown });
export const wordsOf = (error) => error.shown ?? [error.message];

export async function post(path, body) {
  const headers = { "Hcom-Key": localStorage.getItem(KEY) ?? "" };
  const response = await ask(path, { method: "POST", headers, body }).catch(() => {
    throw refusal(NO_ANSWER);
  });
  if (response.ok) return response.json();
  // Only the page's server sets a policy. Any other answer is a proxy's.
  if (!response.headers.has("content-security-policy")) throw refusal(`${NO_ANSWER} (${response.status})`);
  throw refusal(parse(await response.text()));
}

export const act = (action, fields) => post(`do/${action}`, new URLSearchParams([["once", newId()], ...fields]));

let toastTimer;
export function say(...words) {
  $("#toast").replaceChildren(...words);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), TOAST_MS + 30 * $("#toast").textContent.length);
}
say(sessionStorage.getItem("say") ?? "");
sessionStorage.removeItem("say");

const drafts = new WeakMap();
const draftName = (form) => `${realm}:draft:${form.id}`;
const textFields = (form) => [...form.elements].filter((each) => ["text", "textarea"].includes(each.type));

// Its `once`, the fields that differ from what the server sent, what was pasted, and its files.
export function draftOf(form) {
  if (!drafts.has(form)) {
    const kept = form.id && JSON.parse(localStorage.getItem(draftName(form)));
    drafts.set(form, kept || { once: newId(), typed: {}, pasted: [], files: [] });
    textFields(form).forEach((field, index) => {
      if (kept?.typed?.[index] !== undefined) field.value = kept.typed[index];
    });
  }
  return drafts.get(form);
}

export function keepDraft(form) {
  const draft = draftOf(form);
  const edited = textFields(form).map((field, index) => [index, field]).filter(([, field]) => field.value !== field.defaultValue);
  draft.typed = Object.fromEntries(edited.map(([index, field]) => [index, field.value]));
  if (!form.id) return;
  if (edited.length || draft.files.length) localStorage.setItem(draftName(form), JSON.stringify(draft));
  else localStorage.removeItem(draftName(form));
}

whenChanged(() => $$("form[method=post][id]").forEach(draftOf));
on("input", "form[method=post]", (form, event) => {
  if (event.target.type !== "file") $$(".error", form).forEach((each) => each.remove());
  keepDraft(form);
});
// Esc keeps a dialog's draft. Cancel drops it, or it would go out with the next edit.
on("click", "[data-close]", ({ form }) => {
  form.reset();
  $$(".error", form).forEach((each) => each.remove());
  keepDraft(form);
  form.closest("dialog").close();
});
on("paste", "form[action='do/send']", (form, event) => {
  const words = event.clipboardData.getData("text").replaceAll("\r\n", "\n");
  if (words.includes("@")) draftOf(form).pasted.push(words);
});

// With a touch screen's keyboard, Enter is the only way to a new line.
on("keydown", "textarea", (field, event) => {
  if (event.key !== "Enter" || event.isComposing || event.defaultPrevented) return;
  const sends = "enter" in field.dataset && !event.shiftKey && matchMedia("(hover: hover)").matches;
  if (!(sends || event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  field.form.requestSubmit();
});

export function complain(form, ...words) {
  if (!form.isConnected || form.closest(".bar")) return say(...words);
  form.append(make("p", { className: "own error sentence", role: "alert" }, ...words));
  form.closest("dialog:not([open])")?.showModal();
}

on("submit", "form[method=post]", async (form, event) => {
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const draft = draftOf(form);
  const body = new URLSearchParams(new FormData(form, event.submitter));
  body.set("once", draft.once);
  for (const words of draft.pasted) body.append("pasted", words);
  for (const file of draft.files) body.append("file", file.token);
  const sent = textFields(form).map((field) => field.value);
  $$(".own", form).forEach((each) => each.remove());
  form.ariaBusy = "true";
  if (event.submitter?.dataset.meanwhile) {
    form.closest("dialog").close();
    say(event.submitter.dataset.meanwhile);
  }
  const slow = make("small", { className: "own slow", role: "status" }, "Waiting for hcom…");
  const slowTimer = setTimeout(() => form.append(slow), SLOW_MS);
  try {
    finish(form, sent, await post(form.action, body));
  } catch (error) {
    complain(form, ...wordsOf(error));
  } finally {
    form.ariaBusy = null;
    clearTimeout(slowTimer);
    slow.remove();
  }
});

function finish(form, sent, outcome) {
  // What has been typed since it was sent is the start of the next one.
  const now = textFields(form).map((field) => field.value);
  form.reset();
  textFields(form).forEach((field, index) => {
    if (now[index] !== sent[index]) field.value = now[index].replace(sent[index], "");
  });
  drafts.set(form, { once: newId(), typed: {}, pasted: [], files: [] });
  keepDraft(form);
  form.closest("dialog")?.close();
  form.dispatchEvent(new Event("sent"));
  if (outcome.html) form.append(make("div", { className: "own panel", role: "status" }, parse(outcome.html)));
  if (outcome.go) {
    sessionStorage.setItem("say", outcome.say ?? "");
    location.assign(outcome.go);
  } else if (outcome.say) say(outcome.say);
}
