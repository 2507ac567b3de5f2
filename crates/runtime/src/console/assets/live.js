// Keeps a page's `data-live` regions current, and changes nothing that the person is using: no field
// loses its text, and no row moves.

/** @type {{ morph(old: Element, fresh: Element, options: object): void }} */
const idiomorph = Reflect.get(globalThis, "Idiomorph");
/** Past this many rows, new ones wait for a reload. */
const MAX_ROWS = 1000;
const cue = /** @type {HTMLElement} */ (document.getElementById("cue"));

/** @type {EventSource | undefined} */
let ticks;
let isFetching = false;
let isDue = false;
/** The first of the new messages that the reader has not scrolled to. @type {Element | null} */
let unseen = null;

const callbacks = {
  /** @param {Node} old */
  beforeNodeMorphed: (old) =>
    !(old instanceof Element && old.matches("textarea, select, input:not([type=hidden])")),
  /** @param {string} name */
  beforeAttributeUpdated: (name) => name !== "open",
};

/** Unlike `location.reload()`, it never sends a form again. */
function reload() {
  location.replace(location.pathname + location.search);
}

/** @param {boolean} isStale */
function warn(isStale) {
  document.getElementById("stale")?.toggleAttribute("hidden", !isStale);
}

/** @param {string} text */
function showCue(text) {
  cue.textContent = text;
  cue.hidden = !text;
}

/**
 * Rearranges a fresh list so that each row on the page keeps its place, and new ones only follow.
 * A row that has left a `data-steady` list stays, and says so. One that has left a log was just old.
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 * @returns {{ added: Element[], withheld: number }}
 */
function keepPlaces(old, fresh) {
  const shown = [...old.children];
  const rows = [...fresh.children];
  const current = new Map(rows.map((row) => [row.id, row]));
  const isNew = (/** @type {Element} */ row) => !document.getElementById(row.id);
  const isLog = "log" in old.dataset;
  const hasMore = "more" in fresh.dataset;

  const afterShown = rows.findLastIndex((row) => !isNew(row)) + 1;
  const leavesGap = shown.length > 0 && afterShown === 0 && (isLog || hasMore);
  const fits = !leavesGap && old.dataset.log === fresh.dataset.log && shown.length < MAX_ROWS;
  // A row below the last would take the place of the button for the next page.
  const added = fits && !("more" in old.dataset) ? rows.slice(afterShown) : [];
  const withheld = rows.filter(isNew).length - added.length;

  const hasNewAbove = rows.slice(0, afterShown || rows.length).some(isNew);
  const lastCurrent = shown.findLastIndex((row) => current.has(row.id));
  const kept = shown.map((row, place) => {
    const same = old.dataset.log === fresh.dataset.log && current.get(row.id);
    if (same) return same;
    const copy = /** @type {Element} */ (row.cloneNode(true));
    // New rows at the top may only have pushed it onto the next page.
    if (!isLog && !(hasMore && hasNewAbove && place > lastCurrent)) {
      copy.classList.add("gone");
      copy.querySelector("button")?.setAttribute("disabled", "");
      copy.querySelector(".timing")?.replaceChildren(old.dataset.steady ?? "");
    }
    return copy;
  });
  if (isLog) fresh.dataset.log = old.dataset.log;
  fresh.replaceChildren(...kept, ...added);
  return { added, withheld };
}

/**
 * If a form has gone, what was typed in it stays on the page.
 * @param {HTMLElement} shown
 * @param {Element} fresh
 */
function morph(shown, fresh) {
  const typed = [...shown.querySelectorAll("textarea")].filter((field) => field.value);
  idiomorph.morph(shown, fresh, { callbacks });
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById("unsent"));
  for (const field of typed.filter((it) => !it.isConnected).reverse()) {
    const note = document.importNode(template.content, true);
    note.querySelector("blockquote")?.append(field.value);
    shown.after(note);
  }
}

/** @param {Document} page */
function patch(page) {
  document.title = page.title;
  const fresh = page.querySelector("[data-steady], [data-log]");
  const old = fresh && document.getElementById(fresh.id);
  const change = old && fresh instanceof HTMLElement ? keepPlaces(old, fresh) : undefined;
  const firstAdded = change?.added[0]?.id;
  for (const region of page.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(region.id);
    if (shown) morph(shown, region);
  }
  if (change?.withheld) {
    unseen = null;
    return showCue(`Show ${change.withheld} new`);
  }
  if (firstAdded && old?.dataset.log !== undefined) unseen ??= document.getElementById(firstAdded);
  noteScroll();
}

function noteScroll() {
  if (unseen && unseen.getBoundingClientRect().top < innerHeight - 40) unseen = null;
  showCue(unseen ? "New messages below" : "");
}

/** @returns {Promise<void>} */
async function fetchPage() {
  const response = await fetch(location.href);
  // The sign-in has ended, so what the page shows must go.
  if (response.redirected) return location.assign(response.url);
  const isAway = response.status >= 500 || response.status === 429;
  warn(isAway);
  if (isAway) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // Someone else has signed in in another tab, or this person may no longer read the page.
  const isLost = !response.ok && document.body.dataset.ticks;
  if (page.body.dataset.person !== document.body.dataset.person || isLost) return reload();
  patch(page);
}

/** @returns {Promise<void>} */
async function refresh() {
  isDue = true;
  if (isFetching) return;
  isFetching = true;
  while (isDue) {
    isDue = false;
    const began = performance.now();
    await fetchPage().catch(() => warn(true));
    // A page that is costly to make is asked for less often.
    const pause = Math.min(2 * (performance.now() - began), 5000);
    await new Promise((resume) => setTimeout(resume, pause));
  }
  isFetching = false;
}

/** Browsers allow few connections to a host, so a hidden tab gives its own back. */
function follow() {
  ticks?.close();
  const url = document.body.dataset.ticks;
  if (!url || document.hidden) return;
  const source = new EventSource(url);
  ticks = source;
  source.addEventListener("message", refresh);
  source.addEventListener("error", () => {
    refresh();
    // The browser tries again by itself only if the stream merely ended.
    if (source.readyState === EventSource.CLOSED) setTimeout(follow, 5000);
  });
}

export function keepCurrent() {
  cue.addEventListener("click", () =>
    unseen ? unseen.scrollIntoView({ block: "center" }) : reload(),
  );
  addEventListener("scroll", () => unseen && noteScroll(), { passive: true });
  document.addEventListener("visibilitychange", () => {
    follow();
    if (!document.hidden) refresh();
  });
  follow();
}
