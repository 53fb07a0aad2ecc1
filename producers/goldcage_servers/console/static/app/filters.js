// The form above a list.

import { h } from "./dom.js";
import { to } from "./parts.js";
import { capital, words } from "./text.js";

export function select(name, any, choices, query) {
  const option = (value) =>
    h("option", { value, selected: value === query.get(name) }, capital(words(value)));
  return h(
    "select",
    { name, "aria-label": capital(name) },
    h("option", { value: "" }, any),
    choices.map(option),
  );
}

/** Gives a form of filters and its results, which follow it, as the address does. */
export function filtered(path, signal, fields, list) {
  const form = h("form.filters", { role: "search" }, fields);
  const results = h("div");
  let searching, timer;
  function apply() {
    if (signal.aborted) return;
    clearTimeout(timer);
    searching?.abort();
    searching = new AbortController();
    const filters = Object.fromEntries(
      [...new FormData(form)].map(([name, value]) => [name, value.trim()]),
    );
    history.replaceState(null, "", to(path, filters));
    results.replaceChildren(list(filters, AbortSignal.any([signal, searching.signal])).node);
  }
  form.oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(apply, target.matches("select") ? 0 : 250);
  };
  form.onkeydown = (event) => {
    if (event.key === "Enter" && event.target.matches("input")) apply();
  };
  form.onsubmit = (event) => event.preventDefault();
  apply();
  return [form, results];
}

export function field(name, placeholder, query) {
  const input = h("input", {
    name,
    placeholder,
    type: "search",
    "aria-label": placeholder,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
  });
  input.value = query.get(name) ?? "";
  return input;
}
