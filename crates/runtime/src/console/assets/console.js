// What the pages gain from a script. Every page works without it.

import { keepDraft } from "./draft.js";
import { keepCurrent } from "./live.js";

/** The server takes a repeated form for the same one. This only spares it the second click. */
function sendOnce() {
  let sentAt = Number.NEGATIVE_INFINITY;
  document.addEventListener("submit", (event) => {
    if (!(event.target instanceof HTMLFormElement) || event.target.method !== "post") return;
    if (event.timeStamp - sentAt < 5000) return event.preventDefault();
    sentAt = event.timeStamp;
  });
  addEventListener("pageshow", () => {
    sentAt = Number.NEGATIVE_INFINITY;
  });
}

/** `macp demo` prints a link that carries a token. A fragment is never sent to a server. */
function offerToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  const field = document.getElementById("token");
  if (field instanceof HTMLInputElement) field.value = token;
}

offerToken();
sendOnce();
if (document.body.dataset.person) keepCurrent();
keepDraft();
