// Simultaneous translation of a text that is being edited. Lines are translated separately over the /stream
// WebSocket, so an edit translates its own line again and leaves the finished ones alone.

import { NO_ANSWER } from "./api.js";

const WHOLE_WORDS = /^.*[\s。！？、，]/su;
const SENTENCE_END = /\p{Sentence_Terminal}[\p{Pe}\p{Pf}\p{Pi}"']*\s*$/u;

export class LiveTranslation {
  #options; #onChange; #onError; #socket;
  #lines = [""];
  #isPaused = false;
  #finished = new Map(); // by source line: {text, lost}
  #active; // the line on the socket: {sent, isEnded, text, lost}
  #isWaiting = false; // for the server to acknowledge a message

  /** `options` is the stream's first message. */
  constructor(options, onChange, onError) {
    [this.#options, this.#onChange, this.#onError] = [options, onChange, onError];
  }

  /** A word at the very end may be unfinished. It is sent only after a pause in the typing, and if it ends a sentence. */
  update(text, isPaused) {
    [this.#lines, this.#isPaused] = [text.split("\n"), isPaused];
    const current = new Set(this.#lines);
    for (const line of this.#finished.keys()) if (!current.has(line)) this.#finished.delete(line);
    this.#advance();
  }

  close() {
    if (this.#socket) Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    [this.#socket, this.#active, this.#isWaiting] = [undefined, undefined, false];
  }

  /** The index of the first line that has work left. The last line is always open to more words. */
  #nextIndex() {
    return this.#lines.findIndex((line, n) => n === this.#lines.length - 1 || (line.trim() && !this.#finished.has(line)));
  }

  #advance() {
    const index = this.#nextIndex(), line = this.#lines[index], isClosed = index < this.#lines.length - 1;
    if (this.#active && !continues(this.#active, line, isClosed)) this.close();
    const isWhole = isClosed || (this.#isPaused && SENTENCE_END.test(line));
    const due = isWhole ? line : line.match(WHOLE_WORDS)?.[0] ?? "";
    if (!this.#isWaiting && due.trim() && (isClosed || due.length > (this.#active?.sent.length ?? 0))) {
      const active = this.#active ??= { sent: "", text: "", lost: [] };
      this.#send({ q: due.slice(active.sent.length), end: isClosed, ack: true });
      Object.assign(active, { sent: due, isEnded: isClosed });
    }
    this.#report();
  }

  #send(message) {
    this.#isWaiting = true;
    if (this.#socket) return this.#socket.send(JSON.stringify(message));
    const socket = this.#socket = new WebSocket(new URL("stream", location.href.replace(/^http/, "ws")));
    socket.onopen = () => { for (const each of [this.#options, message]) socket.send(JSON.stringify(each)); };
    socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    socket.onclose = ({ code }) => this.#fail(code === 1009 ? "This line is too long to translate as it is typed." : NO_ANSWER);
  }

  #receive({ text, lost, ack, error }) {
    if (error) return this.#fail(error);
    const active = this.#active;
    if (!ack) {
      active.text = (active.text + text).trimStart();
      active.lost.push(...lost);
      return this.#report();
    }
    this.#isWaiting = false;
    if (active.isEnded) {
      this.#finished.set(active.sent, active);
      this.#active = undefined;
    }
    this.#advance();
  }

  /** The server also closes a stream that has been idle. That is no error: the next word opens another. */
  #fail(message) {
    const wasWaiting = this.#isWaiting;
    this.close();
    if (wasWaiting) this.#onError(message);
  }

  #report() {
    const next = this.#nextIndex(), last = this.#lines.at(-1);
    const rows = this.#lines.map((line, n) => (n === next ? this.#active : this.#finished.get(line)));
    const isLastDone = !last.trim() || (SENTENCE_END.test(last) && this.#active?.sent.trim() === last.trim());
    this.#onChange({
      text: rows.map((row) => row?.text ?? "").join("\n"),
      warnings: rows.flatMap((row, n) => (row?.lost.length ? [`Line ${n + 1}: the translation lacks ${row.lost.join(", ")}.`] : [])),
      isWorking: this.#isWaiting,
      isComplete: !this.#isWaiting && isLastDone,
    });
  }
}

/** Whether the words that were sent still begin the line, and the last of them has not grown. */
function continues({ sent, isEnded }, line, isClosed) {
  if (isEnded) return isClosed && line === sent;
  const seam = line.slice(sent.length - 1, sent.length + 1);
  return line === sent || (line.startsWith(sent) && WHOLE_WORDS.test(seam));
}
