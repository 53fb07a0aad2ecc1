// What went into a job and what came out: code, value, figures, files and egress.

import { address } from "./api.js";
import { h } from "./dom.js";
import { card, facts, none, note, status, table } from "./parts.js";
import { capital, count, duration, plural, size } from "./text.js";

const KINDS = { python: "Python", shell: "Shell", command: "Command", wasm: "Wasm" };
const NUMBERED = 2000;

/** Words as a shell would need them, so that it is plain where each ends. */
const quoted = (words) =>
  words
    .map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");

/** Lines wrap, so that none can hide its end out of sight. */
function listing(source) {
  const lines = source.replaceAll("\r\n", "\n").replace(/\n$/, "").split("\n");
  if (lines.length > NUMBERED) lines.push(lines.splice(NUMBERED).join("\n"));
  const rows = lines.map((line) => h("span", `${line}\n`));
  return h("pre.code", { tabindex: 0, role: "group", "aria-label": "Code" }, rows);
}

export function code(action, op) {
  const module = action.module ?? `A module of ${size(action.size)}`;
  const text = action.kind === "wasm" ? module : (action.source ?? quoted(action.argv));
  const inputs = action.files.map((file) => `${file.name} (${size(file.size)})`);
  const mebibytes = (number) => size(number * 2 ** 20);
  const limits = [
    action.timeout ? duration(action.timeout) : "No timeout given",
    ...(action.cpu_timeout ? [`${duration(action.cpu_timeout)} of CPU time`] : []),
    plural(action.cpus, "CPU"),
    `${mebibytes(action.memory_mb)} memory`,
    `${mebibytes(action.disk_mb)} disk`,
  ];
  const named = {
    open: "Opens its session",
    snapshot: "Takes a snapshot of its session",
    pause: "Pauses its session",
    start: `${KINDS[action.kind]}, as a process`,
  };
  return card(
    "Code",
    op ? (named[op] ?? "File operation") : KINDS[action.kind],
    action.cut && note("idle", `Only the start is shown, of ${size(action.size)}.`),
    listing(text),
    facts({
      Arguments: action.args.length > 0 && h("span.mono", quoted(action.args)),
      Environment: action.env.length > 0 && h("span.mono", action.env.join(", ")),
      Input: action.stdin_size != null && size(action.stdin_size),
      Files: inputs.join(", "),
      Image: action.image !== "base" && action.image,
      Snapshot: action.snapshot && h("span.mono", action.snapshot),
      Profile: action.profile,
      User: action.user !== "sandbox" && action.user,
      Folder: action.cwd !== "/work" && h("span.mono", action.cwd),
      Limits: limits.join(" · "),
    }),
  );
}

/** The gateway serves a picture only if its bytes are a raster image's. */
function picture(src, { width, height }, caption) {
  const image = h("img", { src, width, height, alt: caption, loading: "lazy" });
  return h(
    "figure",
    h("a", { href: src }, image),
    h("figcaption", h("bdi", caption), ` · ${width} × ${height}`),
  );
}

export function value({ id, outcome }) {
  const figures = outcome.figures.map((each, at) =>
    each
      ? picture(address(`jobs/${id}/figures/${at}`), each, `Figure ${at + 1}`)
      : h("p.faint", `Figure ${at + 1} cannot be shown.`),
  );
  const displays = outcome.displays.map(({ types, text }) => [
    h("p.faint", types.join(", ")),
    text && h("pre.output", { tabindex: 0 }, text),
  ]);
  return [
    outcome.value != null && card("Value", null, h("pre.output", { tabindex: 0 }, outcome.value)),
    figures.length > 0 && card("Figures", null, h("div.pictures", figures)),
    displays.length > figures.length && card("Displays", null, displays.flat()),
  ];
}

export function files({ id, outcome }) {
  const refused = [
    ...Object.entries(outcome.file_errors).map(([name, why]) => ({ name, why })),
    ...outcome.skipped_files.map((name) => ({ name, why: "a wildcard passed over it" })),
  ];
  if (!outcome.files.length && !refused.length) return null;
  // As one segment, so that no name can climb out of the job's address.
  const path = (route, name) =>
    address(`jobs/${id}/${route}/${encodeURIComponent(name.toWellFormed())}`);
  const link = ({ name, why }) =>
    why
      ? [h("bdi.mono.faint", name), h("p.bad", capital(why))]
      : h("a.mono", { href: path("files", name), download: true }, h("bdi", name));
  const pictures = outcome.files
    .filter((file) => file.image)
    .map((file) => picture(path("images", file.name), file.image, file.name));
  const columns = [
    ["Name", link, ".prose"],
    ["Size", (file) => (file.why ? none() : size(file.size)), ".number"],
  ];
  return card(
    "Files",
    plural(outcome.files.length, "file"),
    pictures.length > 0 && h("div.pictures", pictures),
    h("div.bounded", table(columns, [...outcome.files, ...refused])),
  );
}

export function egress(decisions) {
  const secrets = ({ secrets: names }) =>
    names.length > 0 && h("p.faint", `With ${names.join(", ")}`);
  const columns = [
    ["Destination", (each) => h("bdi.mono", `${each.host}:${each.port}`), ".prose"],
    ["Decision", (each) => status(each.allowed ? "allowed" : "refused")],
    ["Why", (each) => [capital(each.reason), secrets(each)], ".prose"],
    ["Times", (each) => count(each.connections), ".number.wide"],
    [
      "Out / in",
      (each) => (each.allowed ? `${size(each.bytes_sent)} / ${size(each.bytes_received)}` : none()),
      ".number.wide",
    ],
  ];
  return decisions.length > 0 && card("Egress", null, h("div.bounded", table(columns, decisions)));
}
