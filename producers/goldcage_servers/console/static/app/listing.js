// A list that is read a page at a time, newest first, and kept up to date.

import { get, Live } from "./api.js";
import { h } from "./dom.js";
import { action } from "./parts.js";
import { count } from "./text.js";

const PAGE = 50;
const STILL = 5000;
// The gateway bounds its work for one request, so a rare match can take many to find.
const REQUESTS = 25;

/** Up to a page of `path`'s items from `cursor` on, and where the next page starts. */
export async function search(path, filters, cursor, signal) {
  const items = [];
  for (let asked = 1; ; asked++) {
    const page = await get(path, { ...filters, cursor, limit: PAGE - items.length });
    items.push(...page[path]);
    cursor = page.next;
    const enough = items.length >= PAGE || asked === REQUESTS || signal.aborted;
    if (cursor == null || enough) return { items, next: cursor, asked };
  }
}

export class Listing {
  /** `find(cursor)` gives a page, `draw` its items' table, and `nothing` stands in for none. */
  constructor(signal, { find, draw, nothing }) {
    Object.assign(this, { find, draw, nothing });
    this.trail = [{ cursor: null, first: 1 }];
    this.live = new Live(signal, {
      load: () => find(this.trail.at(-1).cursor),
      draw: (page) => this.page(page),
      every: (page) => 2000 * (page.asked ?? 1),
    });
    this.node = this.live.node;
    this.node.onpointermove = () => (this.pointed = Date.now());
  }

  /** Shows what is there now, also under the pointer. */
  renew() {
    this.shown = null;
    return this.live.refresh();
  }

  async turn(trail) {
    this.trail = trail;
    await this.renew();
    if (this.node.getBoundingClientRect().top < 0) scrollTo(0, 0);
  }

  page(page) {
    // Rows must not move while someone is about to press one.
    const pointing = Date.now() - this.pointed < STILL && this.node.querySelector("tbody:hover");
    if (this.shown && (pointing || this.node.querySelector("tbody :focus-visible"))) {
      const fresh = new Map(page.items.map((item) => [item.id, item]));
      page = { ...this.shown, items: this.shown.items.map((item) => fresh.get(item.id) ?? item) };
    }
    const { items, next } = (this.shown = page);
    const { trail } = this;
    const { first } = trail.at(-1);
    const paged = next != null || trail.length > 1;
    if (!items.length && !paged) return h("section.card", this.nothing());
    const onward = { cursor: next, first: first + items.length };
    const range = `${count(first)}–${count(onward.first - 1)}`;
    return h(
      "section.card",
      h("div", items.length > 0 && this.draw(items)),
      paged &&
        h(
          "footer",
          h(
            "span.faint",
            items.length ? range : next == null ? "No more." : "None so far. Older ones may match.",
          ),
          action("button.small", "Newer", () => this.turn(trail.slice(0, -1)), {
            disabled: trail.length < 2,
          }),
          action("button.small", "Older", () => this.turn([...trail, onward]), {
            disabled: next == null,
          }),
        ),
    );
  }
}
