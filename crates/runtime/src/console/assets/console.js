// Keeps a page's `data-live` regions current. Every page works without it.

/**
 * Each region as the server last sent it. Comparing with this, and not with the page, spares a form
 * that someone is filling in.
 * @type {Map<string, string>}
 */
const sent = new Map();
const stale = document.getElementById("stale");
/** @type {EventSource | undefined} */
let ticks;
let fetching = false;
let again = false;

/** @param {boolean} isStale */
function warn(isStale) {
  stale?.toggleAttribute("hidden", !isStale);
}

/**
 * Swaps a region, keeping the keyboard's place and the lanes' scroll.
 * @param {Element} old
 * @param {Element} fresh
 */
function replace(old, fresh) {
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = old.querySelector(".lanes")?.scrollLeft ?? 0;
  old.replaceWith(fresh);
  fresh.querySelector(".lanes")?.scrollTo(scrolled, 0);
  const same = [...fresh.querySelectorAll("[href], [tabindex]")].find(
    (it) => focused && it.getAttribute("href") === focused.getAttribute("href"),
  );
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

/** @returns {Promise<void>} */
async function fetchRegions() {
  const response = await fetch(location.href);
  // The sign-in has ended, so what the page shows must go.
  if (response.redirected) return location.assign(response.url);
  warn(!response.ok);
  if (!response.ok) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (old && sent.get(fresh.id) !== fresh.outerHTML) {
      sent.set(fresh.id, fresh.outerHTML);
      replace(old, fresh);
    }
  }
}

/** @returns {Promise<void>} */
async function refresh() {
  again = true;
  if (fetching) return;
  fetching = true;
  while (again) {
    again = false;
    await fetchRegions().catch(() => warn(true));
  }
  fetching = false;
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

/** `macp demo` prints a link that carries a token. A fragment is never sent to a server. */
function offerToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  const field = document.getElementById("token");
  if (field instanceof HTMLInputElement) field.value = token;
}

for (const region of document.querySelectorAll("[data-live]")) {
  sent.set(region.id, region.outerHTML);
}
document.addEventListener("visibilitychange", follow);
follow();
offerToken();
