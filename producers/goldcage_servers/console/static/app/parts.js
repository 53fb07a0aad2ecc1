// The pieces that pages share.

import { h, show } from "./dom.js";
import { clock, words } from "./text.js";

const TONES = {
  good: ["succeeded", "ready", "allowed", "delivered"],
  busy: ["running", "open"],
  warn: ["timed_out", "out_of_memory", "expired", "draining", "paused"],
  bad: ["failed", "denied", "lost", "error", "broken", "refused"],
  wait: ["queued", "opening", "resuming", "pending"],
};

export const RISKS = ["low", "medium", "high"];
export const tone = (state) => Object.keys(TONES).find((t) => TONES[t].includes(state)) ?? "idle";
export const status = (state) => h(`span.status.${tone(state)}`, words(state));
export const risk = (name) => h("span.risk", { "data-risk": name }, h("i"), h("i"), h("i"), name);
export const time = (at) => at && h("time", { datetime: at, title: at }, clock(at));
export const none = () => h("span.faint", "–");

/** A bar that is filled to a share between 0 and 1. */
export function meter(share) {
  const width = `${100 * Math.max(0, Math.min(1, share))}%`;
  return h("span.meter", h("i", { style: { width } }));
}

/** A link's target within the console. */
export function to(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return `#/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export const jobLink = (id) => h("a.mono", { href: to(`jobs/${id}`) }, id);
export const sessionLink = (id) => h("a.mono", { href: to(`sessions/${id}`) }, id);

export function labels(all, most = Infinity) {
  const tags = Object.entries(all ?? {})
    .map(([name, value]) => (value ? `${name}=${value}` : name))
    .sort();
  const chip = (label) => h("a.chip", { href: to("jobs", { label }), title: label }, label);
  const more = tags.length > most && h("span.faint", `+${tags.length - most}`);
  return tags.length > 0 && h("span.chips", tags.slice(0, most).map(chip), more);
}

/** A sentence of the server's, with what it has in backticks set as code. */
export const sentence = (text) =>
  text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

export const heading = (title, ...controls) =>
  h("div.heading", h("h1", title), h("div.controls", controls));

export const card = (title, aside, ...content) =>
  h("section.card", h("header", h("h2", title), aside && h("div.aside", aside)), content);

export const empty = (title, hint) =>
  h("div.empty", h("h2", title), hint && h("p", sentence(hint)));
export const note = (kind, ...content) => h(`p.note.${kind}`, content);

/** Pairs of a name and a value. Those with no value are left out. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** Each column is [heading, cell, classes]: `.number` aligns right, `.wide` needs a wide screen. */
export function table(columns, rows) {
  const shown = columns.filter(Boolean);
  const head = shown.map(([name, , classes = ""]) => h(`th${classes}`, { scope: "col" }, name));
  const cells = (row) => shown.map(([, cell, classes = ""]) => h(`td${classes}`, cell(row)));
  const body = rows.map((row) => h("tr", cells(row)));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Asks before something that cannot be undone. */
export function confirmed(question, consequence, verb) {
  const buttons = [
    h("button", { value: "" }, "Go back"),
    h("button.primary", { value: "yes" }, verb),
  ];
  const form = h("form.controls", { method: "dialog" }, buttons);
  const dialog = h(
    "dialog",
    { "aria-label": question },
    h("h2", question),
    h("p", consequence),
    form,
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export const toasts = h("div.toasts", { role: "status" });
let fading;

export function toast(message, kind = "plain") {
  show(toasts, h(`p.${kind}`, sentence(message)));
  clearTimeout(fading);
  fading = setTimeout(() => show(toasts), kind === "bad" ? 12000 : 5000);
}

const underWay = new WeakSet();

/** A button that does `work` once at a time, and says why if it fails. */
export function action(selector, label, work, { disabled, ...attributes } = {}) {
  async function onclick({ currentTarget: button }) {
    if (disabled || underWay.has(button)) return;
    underWay.add(button);
    try {
      await work();
    } catch (error) {
      toast(error.message, "bad");
    } finally {
      underWay.delete(button);
    }
  }
  // A button that is really disabled would lose the focus.
  return h(
    selector,
    { type: "button", onclick, "aria-disabled": disabled && "true", ...attributes },
    label,
  );
}
