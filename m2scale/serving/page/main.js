// Starts the page, fills its menus and connects its controls.

import { getJson } from "./api.js";
import { isJustSwapped, isUnedited, loadDraft, replaceDraft, restoreDraft, saveDraft } from "./draft.js";
import { FileTranslation } from "./file.js";
import { TextTranslation } from "./text.js";
import { fields, find, load, save, showError, showStatus } from "./view.js";

const PACK_MENUS = ["decoder", "domain", "wait"];
const WAIT_LABELS = new Map([["3", "stay 3 words behind"], ["adaptive", "write when sure"]]);

let settings, text, file, choicesRequest;
// What the user last chose in each pack menu. A choice comes back when the languages allow it again.
const wanted = { decoder: "", domain: "", wait: "" };

async function start() {
  showError("text");
  showStatus("text", "Loading the languages…", true);
  let languages;
  try {
    [languages, settings] = await Promise.all([getJson("languages"), getJson("frontend/settings")]);
  } catch (error) {
    showStatus("text");
    return showError("text", `The languages could not be loaded. ${error.message}`);
  }
  for (const { code, name } of languages.sort((a, b) => a.name.localeCompare(b.name))) {
    fields.source.add(new Option(name, code));
    if (!settings.sources.includes(code)) fields.target.add(new Option(name, code));
  }
  const saved = load("localStorage");
  for (const name of PACK_MENUS) wanted[name] = saved[name] ?? "";
  chooseLanguages({ target: settings.language.target.code });
  chooseLanguages(saved);
  find("#key").hidden = !settings.keyRequired;
  text = new TextTranslation(settings, new Map(languages.map(({ code, name }) => [code, name])));
  file = new FileTranslation(settings);
  connectControls();
  await optionsChanged();
}

/** A language that the model no longer has is ignored. */
function chooseLanguages(codes) {
  for (const name of ["source", "target"]) {
    if ([...fields[name].options].some(({ value }) => value === codes[name])) fields[name].value = codes[name];
  }
}

async function optionsChanged() {
  save("localStorage", { source: fields.source.value, target: fields.target.value, ...wanted });
  find("#swap").disabled = settings.sources.includes(fields.source.value);
  text.suspend();
  file.updateIfOptionsChanged();
  choicesRequest?.abort();
  const { signal } = choicesRequest = new AbortController();
  await fillPackMenus(signal).catch(() => {}); // the menus then stay as they are, and the translation reports the fault
  if (signal.aborted) return;
  text.update();
  file.updateIfOptionsChanged();
}

/** Each menu offers only what works with the languages, and with the menus before it. */
async function fillPackMenus(signal) {
  const query = { source: fields.source.value, target: fields.target.value }, chosen = {};
  const ask = () => getJson(`frontend/choices?${new URLSearchParams(query)}`, { signal });
  let choices = await ask();
  for (const name of PACK_MENUS) {
    chosen[name] = choices[name].includes(wanted[name]) ? wanted[name] : "";
    if (chosen[name] && name !== "wait") {
      query[name] = chosen[name];
      choices = await ask();
    }
  }
  for (const name of PACK_MENUS) {
    const menu = fields[name], label = (value) => (name === "wait" ? WAIT_LABELS.get(value) : value);
    menu.replaceChildren(menu[0], ...choices[name].map((value) => new Option(label(value), value)));
    menu.value = chosen[name];
    menu.parentElement.hidden = !choices[name].length;
  }
}

/** Only a current translation replaces the text. Swapping straight back restores the user's own words. */
function swap() {
  if (isJustSwapped()) return restore();
  const target = fields.target.value, source = fields.source.value === "auto" ? text.detected : fields.source.value;
  if (!source) return showStatus("text", "The language has not been detected yet. Choose one, and then swap.");
  const languages = { source: target, target: source };
  if (text.isCurrent && source !== target) replaceDraft(find("output").textContent, languages);
  chooseLanguages(languages);
  optionsChanged();
}

function restore() {
  chooseLanguages(restoreDraft());
  optionsChanged();
}

function connectControls() {
  find("#swap").onclick = swap;
  find("#restore").onclick = restore;
  find("#retry").onclick = () => text.update();
  find("#retry-file").onclick = fields.file.onchange = () => file.update();
  fields.q.addEventListener("input", () => text.update());
  fields.api_key.oninput = () => {
    fields.api_key.ariaInvalid = null;
    text.update();
    if (find("#download").hidden) file.update();
  };
  for (const name of ["source", "target", ...PACK_MENUS]) {
    fields[name].onchange = () => {
      if (name in wanted) wanted[name] = fields[name].value;
      optionsChanged();
    };
  }
  document.onkeydown = (event) => {
    const isUndo = (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key === "z";
    if (isUndo && isUnedited() && event.target !== fields.api_key) {
      event.preventDefault();
      restore();
    }
  };
}

find("form").onsubmit = (event) => event.preventDefault();
find("#retry").onclick = start;
fields.q.addEventListener("input", saveDraft);
loadDraft();
start();
