// Asking the server. To a browser, any program that takes the page's port is the same site. So while
// no stream shows that hcom is still there, it must prove itself before it is sent anything secret.
let isThere = true;

export function setThere(known) {
  if (known === isThere) return;
  isThere = known;
  // The browser would ask for a picture that is scrolled to, but not for one that is hidden.
  for (const image of document.querySelectorAll("img[loading=lazy]")) image.hidden = !known && !image.complete;
}

export const hex = (bytes) => [...new Uint8Array(bytes)].map((n) => n.toString(16).padStart(2, "0")).join("");

// Throws unless the server knows the secret path. See `Door.proofs`.
export async function recognise() {
  if (isThere) return;
  const challenge = hex(crypto.getRandomValues(new Uint8Array(16)));
  const answer = await fetch(`/static/proof/${challenge}`, { credentials: "omit", referrerPolicy: "no-referrer" });
  const proof = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(`${challenge} ${document.baseURI}`));
  if (!(await answer.json()).includes(hex(proof))) throw new Error("another program has the page's port");
}

export const ask = (...request) => recognise().then(() => fetch(...request));
