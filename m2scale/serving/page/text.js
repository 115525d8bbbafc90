// Keeps the translation beside the text up to date, and says so whenever it is not.

import { postJson } from "./api.js";
import { LiveTranslation } from "./live.js";
import { fields, find, requestOptions, showError, showStatus, showWarnings } from "./view.js";

const output = find("output");

export class TextTranslation {
  detected; // the language's code, when the server chose it
  isCurrent = false; // whether the output is the whole translation of the text as it stands
  #settings; #names; #timer; #request; #live; #liveOptions;

  /** `names` maps each language's code to its name. */
  constructor(settings, names) {
    [this.#settings, this.#names] = [settings, names];
  }

  /** Stops the work, and marks the output as out of date until the next `update`. */
  suspend() {
    this.#cancel();
    this.#stopLive();
    output.classList.add("stale");
    if (fields.q.value.trim()) this.#showWorking(true, "Translating…");
  }

  /** Call it after any change to the text or the options. */
  update() {
    this.#cancel();
    const text = fields.q.value, isSpeech = this.#settings.speechSources.includes(fields.source.value);
    fields.q.readOnly = isSpeech;
    if (isSpeech || !text.trim()) {
      this.#stopLive();
      this.#showDetected();
      this.#show("", [], isSpeech ? "This source takes a recording. Choose a file below." : "");
    } else if (fields.wait.value) {
      this.#showDetected();
      this.#updateLive(text);
    } else {
      this.suspend();
      this.#timer = setTimeout(() => this.#translate(text), this.#settings.frontendTimeout);
    }
  }

  #cancel() {
    clearTimeout(this.#timer);
    this.#request?.abort(); // the server stops its work, and no late answer shows
    this.isCurrent = false;
  }

  async #translate(q) {
    const { signal } = this.#request = new AbortController();
    try {
      const reply = await postJson("translate", { ...requestOptions(), q }, signal);
      if (signal.aborted) return;
      this.#showDetected(reply.detectedLanguage?.language);
      const { source, target } = requestOptions(), isSame = (this.detected ?? source) === target;
      const warnings = (reply.warnings ?? []).map(({ source, message }) => `“${source}” ${message}`);
      this.#show(reply.translatedText, warnings, isSame ? `Both languages are ${this.#names.get(target)}.` : "");
      this.isCurrent = true;
    } catch (error) {
      if (!signal.aborted) this.#fail(error.message);
    }
  }

  #updateLive(text) {
    const options = { ...requestOptions(), wait: fields.wait.value };
    if (JSON.stringify(options) !== this.#liveOptions) {
      this.#stopLive();
      this.#liveOptions = JSON.stringify(options);
      this.#live = new LiveTranslation(options, (state) => this.#showLive(state), (message) => this.#fail(message));
    }
    this.#live.update(text, false);
    this.#timer = setTimeout(() => this.#live.update(text, true), this.#settings.frontendTimeout);
  }

  #stopLive() {
    this.#live?.close();
    this.#live = this.#liveOptions = undefined;
  }

  #showLive({ text, warnings, isWorking, isComplete }) {
    const waiting = "Waiting for more words. End the sentence, or press Enter.";
    this.#show(text, warnings, isWorking ? "Translating…" : isComplete ? "" : waiting, isWorking);
    this.isCurrent = isComplete;
  }

  #show(text, warnings, status, isWorking = false) {
    output.textContent = text;
    output.classList.remove("stale");
    this.#showWorking(isWorking, status);
    showWarnings("text", warnings);
    showError("text");
  }

  #fail(message) {
    clearTimeout(this.#timer);
    output.classList.add("stale");
    this.#showDetected();
    this.#showWorking(false, output.textContent.trim() ? "This translation is out of date." : "");
    showWarnings("text");
    showError("text", message);
  }

  #showWorking(isWorking, status) {
    output.ariaBusy = String(isWorking);
    showStatus("text", status, isWorking);
  }

  #showDetected(code) {
    this.detected = code;
    fields.source[0].text = code ? `${this.#names.get(code)} (detected)` : "Detect language";
  }
}
