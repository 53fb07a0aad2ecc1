// Calls to the gateway, and keeping a page up to date with them.

import { h, show } from "./dom.js";
import { empty, note, sentence } from "./parts.js";
import { capital } from "./text.js";

const PATIENCE = 30_000;

export class Problem extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

/** A route's address. It is relative, so that the gateway may be served under a prefix. */
export function address(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values]
      .flat()
      .filter((value) => value != null && value !== "")
      .map((value) => [name, value]),
  );
  return `v1/${path}${pairs.length ? `?${new URLSearchParams(pairs)}` : ""}`;
}

export async function call(method, path, query) {
  let answer;
  try {
    answer = await fetch(address(path, query), { method, signal: AbortSignal.timeout(PATIENCE) });
  } catch {
    throw new Problem("Cannot reach the gateway.");
  }
  if (answer.status === 401) location.reload(); // To the sign-in page, and then back to here.
  const body = await answer.json().catch(() => null);
  if (answer.ok) return body;
  const cause = body?.detail ?? `the gateway answered ${answer.status}`;
  throw new Problem(`${capital(cause)}.`, answer.status);
}

export const get = (path, query) => call("GET", path, query);
export const post = (path, query) => call("POST", path, query);

/** A part of a page that refreshes itself while the tab is in view. */
export class Live {
  /** `load` gives data, which `draw` turns into nodes. `every` gives the next pause, or 0. */
  constructor(signal, { load, draw, every = () => 2000 }) {
    Object.assign(this, { signal, load, draw, every, turn: 0 });
    this.trouble = h("div.trouble", { role: "alert" });
    this.body = h("div.stack", h("p.loading", "Loading…"));
    this.node = h("div", this.trouble, this.body);
    document.addEventListener("visibilitychange", () => this.paused && this.refresh(), { signal });
    this.refresh();
  }

  async refresh() {
    const turn = ++this.turn;
    const superseded = () => turn !== this.turn || this.signal.aborted;
    this.paused = false;
    let pause = 3000;
    try {
      const data = await this.load();
      if (superseded()) return;
      this.data = data;
      show(this.trouble);
      show(this.body, this.draw(data));
      pause = this.every(data);
    } catch (error) {
      if (superseded()) return;
      if (!(error instanceof Problem)) throw error;
      if (!this.failed(error)) return;
    }
    if (!pause) return;
    setTimeout(() => {
      if (superseded()) return;
      if (document.hidden) this.paused = true;
      else this.refresh();
    }, pause);
  }

  /** Says what went wrong, and gives whether asking again might help. */
  failed({ status, message }) {
    const lasting = status >= 400 && status < 500 && status !== 429;
    if (lasting) {
      const title = { 403: "For operators", 404: "Not found" }[status] ?? "That cannot be shown";
      show(this.trouble);
      this.body.replaceChildren(h("section.card", empty(title, message)));
    } else {
      const stale = this.data ? " What is shown may be out of date." : "";
      show(this.trouble, note("bad", sentence(message), " Trying again.", stale));
      if (!this.data) show(this.body);
    }
    return !lasting;
  }
}
