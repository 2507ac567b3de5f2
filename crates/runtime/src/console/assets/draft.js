// Carries what someone was typing across a sign-in that ended under them. It stays in this tab.

/** @typedef {{ owner: string, values: Record<string, string>, interrupted?: boolean }} Draft */

const KEY = "macp-draft";

/** @returns {(HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement)[]} */
function fields() {
  return /** @type {any} */ ([
    ...document.querySelectorAll("main :is(input, select, textarea)[id]"),
  ]);
}

/** @param {Draft} draft */
function save(draft) {
  sessionStorage.setItem(KEY, JSON.stringify(draft));
}

export function keepDraft() {
  /** @type {Draft | null} */
  const draft = JSON.parse(sessionStorage.getItem(KEY) ?? "null");
  const person = document.body.dataset.person;
  if (!person) {
    if (draft) save({ ...draft, interrupted: true });
    document.getElementById("kept")?.toggleAttribute("hidden", !draft);
    return;
  }

  const owner = `${decodeURIComponent(location.pathname)} ${person}`;
  const remember = () => {
    save({ owner, values: Object.fromEntries(fields().map((field) => [field.id, field.value])) });
  };
  sessionStorage.removeItem(KEY);
  if (draft?.interrupted && draft.owner === owner) {
    for (const field of fields().filter((it) => draft.values[it.id])) {
      field.value = draft.values[field.id];
      field.closest("details")?.setAttribute("open", "");
      document.getElementById("restored")?.removeAttribute("hidden");
    }
  }
  // Also when the server has sent a refused form's text back.
  if (fields().some((field) => field instanceof HTMLTextAreaElement && field.value)) remember();
  document.querySelector("main")?.addEventListener("input", (event) => {
    if (fields().some((field) => field === event.target)) remember();
  });
  document
    .getElementById("badge")
    ?.addEventListener("submit", () => sessionStorage.removeItem(KEY));
}
