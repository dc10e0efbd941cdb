// A picture that is still on its way from another device is asked for until it is here.
import { whenChanged, $$ } from "./dom.js";
import { ask } from "./server.js";

// Sooner than the daemon gives up a transfer that nobody asks about.
const AGAIN_MS = 2000;
const followed = new WeakSet();

async function follow(image) {
  if (followed.has(image)) return;
  followed.add(image);
  while (image.isConnected) {
    const answer = document.hidden ? null : await ask(image.src, { method: "HEAD" }).catch(() => null);
    if (answer && answer.status !== 202) return void (answer.ok && image.setAttribute("src", image.getAttribute("src")));
    await new Promise((done) => setTimeout(done, AGAIN_MS));
  }
}

document.addEventListener("error", ({ target }) => target.matches(".files img") && follow(target), { capture: true });
whenChanged(() => $$(".files img").filter((each) => each.complete && each.currentSrc && !each.naturalWidth).forEach(follow));
