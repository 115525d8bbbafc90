// The page's elements, and the messages that it shows. Text from a user or the server is only ever set as text.

const MAX_WARNINGS = 50;
// The server words these for LibreTranslate's clients.
const KEY_ERRORS = new Map([
  ["Please contact the server operator to obtain an API key", "This server needs an API key. Enter it at the top."],
  ["Invalid API key", "The API key is wrong."],
]);

export const find = (selector) => document.querySelector(selector);
export const fields = find("form").elements;

/** The fields that every translation request has. */
export function requestOptions() {
  return Object.fromEntries(["source", "target", "domain", "decoder", "api_key"].map((name) => [name, fields[name].value]));
}

// `part` is "text" or "file". Each has its own messages, so that neither wipes the other's.

export function showStatus(part, message = "", isWorking = false) {
  const status = find(`#${part}-status`);
  if (status.textContent !== message) status.textContent = message; // a screen reader repeats each assignment
  status.classList.toggle("working", isWorking);
}

export function showError(part, message = "") {
  const box = find(`#${part}-error`);
  box.hidden = !message;
  box.firstElementChild.textContent = KEY_ERRORS.get(message) ?? message;
  if (KEY_ERRORS.has(message)) fields.api_key.ariaInvalid = "true";
  if (message) box.scrollIntoView({ block: "nearest" });
}

export function showWarnings(part, messages = []) {
  const more = messages.length - MAX_WARNINGS;
  const shown = more > 0 ? [...messages.slice(0, MAX_WARNINGS), `There are ${more} more.`] : messages;
  const items = shown.map((textContent) => Object.assign(document.createElement("li"), { textContent }));
  find(`#${part}-warnings`).replaceChildren(...items);
}

/** Saves JSON in "localStorage" or "sessionStorage". A browser may forbid either, and the page works without them. */
export function save(storage, value) {
  try { window[storage].setItem("m2scale", JSON.stringify(value)); } catch {}
}

export function load(storage) {
  try { return JSON.parse(window[storage].getItem("m2scale")) ?? {}; } catch { return {}; }
}
