// The user's own text. It survives a reload, and whatever a swap has replaced can be brought back.

import { fields, find, load, save } from "./view.js";

const restore = find("#restore");
// `replaced` holds {q, source, target} for each text that was put aside, the newest last.
// `inserted` holds the same for the translation that the latest swap put in the text's place.
let { replaced = [], inserted = null, q: saved = "" } = load("sessionStorage");

const snapshot = () => ({ q: fields.q.value, source: fields.source.value, target: fields.target.value });

/** Whether the text is what a swap put there, and has not been edited since. */
export const isUnedited = () => fields.q.value === inserted?.q;

/** Whether the languages, too, are as that swap left them. */
export const isJustSwapped = () => isUnedited() && ["source", "target"].every((name) => fields[name].value === inserted[name]);

export function saveDraft() {
  restore.hidden = !replaced.length;
  save("sessionStorage", { q: fields.q.value, replaced, inserted });
}

export function loadDraft() {
  fields.q.value ||= saved;
  saveDraft();
}

/** Puts a translation in the text's place. Call it before the menus change to `languages`. */
export function replaceDraft(translation, languages) {
  replaced.push(snapshot());
  fields.q.value = translation;
  inserted = { q: fields.q.value, ...languages };
  saveDraft();
}

/** Brings back the newest replaced text, and returns its languages. An edited text is put aside in its turn. */
export function restoreDraft() {
  const { q, source, target } = replaced.pop();
  if (fields.q.value.trim() && !isUnedited()) replaced.unshift(snapshot());
  [fields.q.value, inserted] = [q, null];
  saveDraft();
  return { source, target };
}
