// Finding elements, and patching them without disturbing what a person is doing.
export const $ = (selector, within = document) => within.querySelector(selector);
export const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

// Handlers sit on the document, so they also serve elements that come later.
export function on(type, selector, handler) {
  document.addEventListener(type, (event) => {
    const found = event.target.closest?.(selector);
    if (found) handler(found, event);
  });
}

// Only for HTML that the server has rendered.
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Make the children of `old` like those of `fresh`. An element with an id stays the same element,
// and so keeps its focus and what has been typed into it. One of class "own" is the script's.
export function patch(old, fresh) {
  const wanted = new Set([...fresh.children].map((each) => each.id));
  const named = new Map();
  for (const child of [...old.children].filter((each) => each.id)) {
    wanted.has(child.id) ? named.set(child.id, child) : child.remove();
  }
  const rest = [...old.childNodes].filter((each) => !each.classList?.contains("own"));
  for (const node of [...fresh.childNodes]) {
    let same = named.get(node.id);
    while (same && !rest[0].id) rest.shift().remove();
    if (!node.id && !rest[0]?.id && rest[0]?.nodeName === node.nodeName) same = rest[0];
    if (!same || same !== rest[0]) old.insertBefore(same ?? node, rest[0] ?? null);
    if (!same) continue;
    rest.splice(rest.indexOf(same), 1);
    if (!same.isEqualNode(node)) patchNode(same, node);
  }
  for (const node of rest) node.remove();
}

function patchNode(old, fresh) {
  if (!old.attributes) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (["open", "aria-busy", "data-fresh"].includes(name) || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  patch(old, fresh);
}

// Sent on the document whenever the server's HTML has been put into the page.
export const changed = () => document.dispatchEvent(new Event("changed"));
export function whenChanged(handler) {
  document.addEventListener("changed", handler);
  handler();
}
