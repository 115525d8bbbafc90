// Translates the chosen file, and offers the result for download.

import { postForm, request } from "./api.js";
import { fields, find, requestOptions, showError, showStatus, showWarnings } from "./view.js";

const download = find("#download"), cancel = find("#cancel");

export class FileTranslation {
  #settings; #request; #timer; #options; #file;

  constructor(settings) {
    this.#settings = settings;
    fields.file.accept = settings.supportedFilesFormat.join();
    // Choosing the same file again, after editing it, fires no event unless the field is empty.
    fields.file.onclick = () => { fields.file.value = ""; };
    fields.file.oncancel = () => {
      const chosen = new DataTransfer();
      if (this.#file) chosen.items.add(this.#file);
      fields.file.files = chosen.files;
    };
    cancel.onclick = () => {
      fields.file.value = "";
      this.update();
    };
  }

  updateIfOptionsChanged() {
    if (JSON.stringify(requestOptions()) !== this.#options) this.update();
  }

  /** Starts again. The earlier result goes at once, since it no longer fits the file and the options. */
  update() {
    this.#options = JSON.stringify(requestOptions());
    this.#request?.abort();
    this.#stopWorking();
    URL.revokeObjectURL(download.href);
    download.hidden = true;
    showError("file");
    showWarnings("file");
    const file = this.#file = fields.file.files[0], limit = this.#settings.fileLimit;
    if (!file) return;
    if (file.size > limit) {
      return showError("file", `${file.name} is too large: this server takes up to ${formatSize(limit)}. Split it.`);
    }
    cancel.hidden = false;
    showStatus("file", `Translating ${file.name}…`, true);
    this.#timer = setTimeout(() => this.#translate(file), this.#settings.frontendTimeout);
  }

  async #translate(file) {
    const { signal } = this.#request = new AbortController(), start = Date.now();
    const seconds = () => Math.round((Date.now() - start) / 1000);
    // Shown by the style sheet, so that a screen reader does not announce each second.
    this.#timer = setInterval(() => { find("#file-status").dataset.elapsed = `${seconds()} s`; }, 1000);
    try {
      await file.slice(0, 1).arrayBuffer().catch(() => {
        throw new Error(`${file.name} has changed or cannot be read. Choose it again.`);
      });
      const reply = await postForm("translate_file", { ...requestOptions(), file }, signal);
      // The server keeps a translation for minutes only, so the page holds its own copy.
      const url = reply.translatedFileUrl, stored = await request(url.slice(url.lastIndexOf("download_file/")), { signal });
      const name = decodeURIComponent(stored.headers.get("Content-Disposition").split("''")[1]), blob = await stored.blob();
      if (signal.aborted) return;
      Object.assign(download, { href: URL.createObjectURL(blob), download: name, text: `Download ${name}`, hidden: false });
      showWarnings("file", (reply.warnings ?? []).map(({ source, message }) => `“${source}” ${message}`));
    } catch (error) {
      if (signal.aborted) return;
      showError("file", error.message);
    }
    this.#stopWorking();
  }

  #stopWorking() {
    clearTimeout(this.#timer); // an interval, too
    delete find("#file-status").dataset.elapsed;
    cancel.hidden = true;
    showStatus("file");
  }
}

function formatSize(bytes) {
  const [scale, unit] = bytes >= 2 ** 20 ? [2 ** 20, "MB"] : bytes >= 2 ** 10 ? [2 ** 10, "KB"] : [1, "bytes"];
  return `${+(bytes / scale).toFixed(1)} ${unit}`;
}
