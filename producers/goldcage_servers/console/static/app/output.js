// A job's output as it arrives. However much there is, the page holds only the last of it.

import { address } from "./api.js";
import { h, show } from "./dom.js";
import { decoded, inert } from "./text.js";

const CHARACTERS = 200_000;
const LINES = 2000;
const PIECES = 500;
const REDRAW = 80;
// The head may stop short of its size, before a character that does not fit.
const LONGEST_CHARACTER = 4;

const bytesOf = (data) =>
  typeof data === "string" ? new Blob([data]).size : atob(data.base64).length;

/** The end of a stream of text, in pieces, within those limits. */
export class Tail {
  pieces = [];
  dropped = false;
  /** How much of each stream has come. */
  bytes = { stdout: 0, stderr: 0 };

  add(stream, text) {
    const last = this.pieces.at(-1);
    if (last?.stream === stream && last.text.length < 4096) last.text += text;
    else this.pieces.push({ stream, text });
    this.trim();
  }

  trim() {
    let [characters, lines, at] = [CHARACTERS, LINES, this.pieces.length];
    while (at > 0 && characters > 0 && lines > 0 && this.pieces.length - at < PIECES) {
      const piece = this.pieces[--at];
      if (piece.counted !== piece.text.length) piece.lines = piece.text.split("\n").length - 1;
      if (piece.text.length > characters || piece.lines > lines) {
        const kept = piece.text
          .slice(-characters)
          .split("\n")
          .slice(-lines - 1);
        Object.assign(piece, { text: kept.join("\n"), lines: kept.length - 1 });
        this.dropped = true;
        characters = 0;
      }
      piece.counted = piece.text.length;
      characters -= piece.text.length;
      lines -= piece.lines;
    }
    if (this.pieces.splice(0, at).length) this.dropped = true;
  }
}

export class Output {
  /** `changed` is called when the job has ended, or may have. */
  constructor(id, signal, changed) {
    Object.assign(this, { id, signal, changed, tail: new Tail(), state: "Connecting…" });
    this.aside = h("div.aside");
    this.notice = h("div");
    this.text = h("pre.output", { tabindex: 0, "aria-label": "Output" });
    this.node = h(
      "section.card",
      h("header", h("h2", "Output"), this.aside),
      this.notice,
      this.text,
    );
    this.text.onscroll = () => this.say(this.state);
    signal.addEventListener("abort", () => this.source?.close());
    // A browser allows few connections to one host, so a tab that is out of view holds none.
    document.addEventListener("visibilitychange", () => this.connect(), { signal });
    this.connect();
    this.draw();
  }

  /** Until the job ends, its log holds only the first half of `max_output` of each stream. */
  limitTo(maxOutput, isProcess) {
    Object.assign(this, { head: Math.floor(maxOutput / 2), isProcess });
    this.say(this.state);
  }

  /** The streams of which no more will come until the end. */
  get full() {
    const isFull = (bytes) => !this.ended && bytes > 0 && bytes > this.head - LONGEST_CHARACTER;
    return Object.keys(this.tail.bytes).filter((stream) => isFull(this.tail.bytes[stream]));
  }

  connect() {
    this.source?.close();
    if (this.ended || this.signal.aborted || document.hidden) return;
    const source = (this.source = new EventSource(address(`jobs/${this.id}/logs`)));
    let resumed = false; // The browser resumes a dropped stream. A new one starts from the top.
    source.onopen = () => {
      if (!resumed) this.tail = new Tail();
      resumed = true;
      this.say("Live");
    };
    source.onerror = () => {
      this.say("Reconnecting…");
      if (source.readyState === EventSource.CLOSED)
        setTimeout(() => source === this.source && this.connect(), 3000);
    };
    for (const stream of ["stdout", "stderr"]) {
      source.addEventListener(stream, (event) => this.add(stream, JSON.parse(event.data)));
    }
    source.addEventListener("end", () => {
      source.close();
      this.ended = true;
      this.say("");
      this.changed();
    });
  }

  add(stream, { attempt, data }) {
    if (attempt !== this.attempt) this.tail = new Tail();
    this.attempt = attempt;
    this.tail.bytes[stream] += bytesOf(data);
    let text = decoded(data);
    if (this.returned === stream && text.startsWith("\n")) text = text.slice(1);
    this.returned = text.endsWith("\r") && stream;
    // A carriage return starts a new line, so that it cannot hide what came before it.
    this.tail.add(stream, inert(text.replace(/\r\n?/g, "\n").slice(-CHARACTERS - 1)));
    this.say(this.state);
  }

  say(state) {
    this.state = state;
    this.timer ??= setTimeout(() => this.draw(), REDRAW);
  }

  draw() {
    this.timer = null;
    const { text, tail, full } = this;
    const state = this.state === "Live" && full.length ? "Not live" : this.state;
    const height = text.scrollHeight;
    const following = height - text.scrollTop - text.clientHeight < 24;
    const silence = this.ended ? "It wrote nothing." : "Nothing yet.";
    const pieces = tail.pieces.map((piece) => h(`span.${piece.stream}`, piece.text));
    // While someone reads further up, lines must not be dropped from under them.
    if (following || !tail.dropped) show(text, pieces.length ? pieces : h("span.silence", silence));
    const save = (stream) =>
      tail.pieces.length > 0 &&
      h("a", { href: address(`jobs/${this.id}/output/${stream}`), download: true }, stream);
    show(
      this.aside,
      this.attempt > 1 && h("span", `Attempt ${this.attempt}`),
      state && h(state === "Live" ? "span.status.busy" : "span", state),
      this.ended &&
        tail.pieces.length > 0 &&
        h("span", "Save ", save("stdout"), " · ", save("stderr")),
    );
    const limit =
      "Only the end is shown. All that was kept can be saved once the job has finished.";
    const stopped = [
      `Its ${full.join(" and ")} reached half of max_output, so the end will be shown when it ends.`,
      this.isProcess && [" To follow it now, run ", h("code", `goldcage jobs logs -f ${this.id}`)],
    ];
    show(
      this.notice,
      full.length > 0 && h("p.note.warn", stopped),
      tail.dropped && h("p.note.idle", limit),
    );
    if (following && text.scrollHeight !== height) text.scrollTop = text.scrollHeight;
  }
}
