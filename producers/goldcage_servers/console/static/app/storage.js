// The room of Redis and of the store, and who holds it.

import { get, Live } from "./api.js";
import { h } from "./dom.js";
import { card, meter, none, note, sentence, table, to } from "./parts.js";
import { capital, count, plural, size } from "./text.js";

const some = (bytes) => (bytes ? size(bytes) : none());

function room(name, { capacity, used, free }) {
  const figures =
    capacity == null
      ? `${size(used)} used, with no limit`
      : [meter(1 - free / capacity), `${size(free)} free of ${size(capacity)}`];
  return h("p", h("span.faint", name), h("span", figures));
}

function draw({ redis, store, holders, waiting, problem }) {
  const columns = [
    ["Tenant", ({ tenant }) => h("a", { href: to("jobs", { tenant }) }, tenant)],
    ["In Redis", (holder) => some(holder.redis_bytes), ".number"],
    store && ["In the store", (holder) => some(holder.store_bytes), ".number"],
    ["Reserved", (holder) => some(holder.reserved_bytes), ".number"],
    ["Jobs waiting", (holder) => (holder.waiting ? count(holder.waiting) : none()), ".number"],
  ];
  const section = card(
    "Storage",
    waiting > 0 && `${plural(waiting, "job")} waiting for room`,
    problem && note("bad", sentence(capital(problem)), "."),
    h("div.rooms", room("Redis", redis), store && room("Store", store)),
    holders.length > 0 && table(columns, holders),
  );
  section.classList.add("storage");
  return section;
}

export const storage = (signal) => new Live(signal, { load: () => get("storage"), draw }).node;
