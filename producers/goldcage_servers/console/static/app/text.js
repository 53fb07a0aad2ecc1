// Text, numbers and times as people read them.

// Controls other than tab and newline, marks that reorder or hide text, and lone surrogates.
const ACTIVE =
  /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff\u{e0000}-\u{e007f}]/gu;

/** The text with those spelt out, as the command line does: `\x1b`, `\u202e`. */
export function inert(text) {
  return text.replace(ACTIVE, (found) => {
    const code = found.codePointAt(0);
    const [prefix, width] = code > 0xffff ? ["\\U", 8] : code > 0xff ? ["\\u", 4] : ["\\x", 2];
    return prefix + code.toString(16).padStart(width, "0");
  });
}

/** Content as the API sends it: a string, or {base64} where it is not UTF-8. */
export function decoded(content) {
  if (typeof content === "string") return content;
  const bytes = Uint8Array.from(atob(content.base64), (each) => each.charCodeAt(0));
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
}

export const words = (name) => name.replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
export const compact = (number) => brief.format(Number(number.toFixed(number < 10 ? 1 : 0)));

function scaled(value, units) {
  const [unit, size] = units.find(([, each]) => value >= each) ?? units.at(-1);
  const amount = value / size;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))}\u00a0${unit}`;
}

const TIMES = Object.entries({ d: 86400, h: 3600, min: 60, s: 1, ms: 0.001 });
const SIZES = Object.entries({ GiB: 2 ** 30, MiB: 2 ** 20, KiB: 2 ** 10, B: 1 });
export const duration = (seconds) => (seconds > 0 ? scaled(seconds, TIMES) : "0\u00a0s");
export const size = (bytes) => scaled(bytes, SIZES);
export const between = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;

const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** Local time, with the date unless it is today's. */
export function clock(moment) {
  const date = new Date(moment);
  const today = date.toDateString() === new Date().toDateString();
  return (today ? "" : `${day.format(date)}, `) + timeOfDay.format(date);
}
