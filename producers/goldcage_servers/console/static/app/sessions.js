// The list of sessions, and one session with its steps.

import { call, get, Live } from "./api.js";
import { h, show } from "./dom.js";
import { field, filtered, select } from "./filters.js";
import { COLUMNS } from "./jobs.js";
import { Listing, search } from "./listing.js";
import {
  action,
  card,
  confirmed,
  empty,
  facts,
  heading,
  labels,
  note,
  risk,
  sentence,
  sessionLink,
  status,
  table,
  time,
} from "./parts.js";
import { capital, count, duration, plural, size } from "./text.js";

const STATES = ["opening", "open", "paused", "closed", "expired", "lost"];

// A paused session is `open` to programs, which a person would read as running.
const state = (each) => status(each.paused ? (each.resuming ? "resuming" : "paused") : each.state);

export function sessions({ caller, query, signal }) {
  const columns = [
    ["Session", (each) => sessionLink(each.id), ".id"],
    ["State", state, ".state"],
    COLUMNS.risk,
    caller.operator && COLUMNS.tenant,
    COLUMNS.labels,
    ["Steps", (each) => count(each.steps), ".number.wide.fixed"],
    ["Started", (each) => time(each.created_at), ".number.state"],
    ["Last used", (each) => time(each.active_at), ".number.wide.state"],
  ];
  const fields = [
    select("state", "Any state", STATES, query),
    caller.operator && field("tenant", "Tenant", query),
  ];
  const list = (filters, until) =>
    new Listing(until, {
      find: (cursor) => search("sessions", filters, cursor, until),
      draw: (items) => table(columns, items),
      nothing: () =>
        filters.state || filters.tenant
          ? empty("No session matches")
          : empty(
              "No sessions",
              "A session holds one sandbox across an agent's steps. `cage.session()` opens one.",
            ),
    });
  return [heading("Sessions"), ...filtered("sessions", signal, fields, list)];
}

function about(session) {
  const [pauses, idle] = [session.on_idle === "pause", `${duration(session.idle)} idle`];
  return facts({
    Tenant: session.tenant,
    Risk: risk(session.risk),
    Steps:
      count(session.steps) +
      (session.unfinished ? `, ${count(session.unfinished)} unfinished` : ""),
    Worker: session.worker && h("span.mono", session.worker),
    Runtime: session.runtime,
    Image: session.image,
    Profile: session.profile,
    Limits: `${plural(session.cpus, "CPU")} · ${size(session.memory_mb * 2 ** 20)} memory`,
    Snapshot: session.snapshot && h("span.mono", session.snapshot),
    Durable: session.durable && "Saved after each step",
    Moves: session.moves > 0 && count(session.moves),
    Recoveries: session.recoveries > 0 && count(session.recoveries),
    "Pauses after": pauses && idle,
    "Ends after": `${pauses ? "" : `${idle}, or `}${duration(session.lifetime)} in all`,
    Labels: labels(session.labels),
    Started: time(session.created_at),
    "Last used": time(session.active_at),
    Ended: time(session.ended_at),
  });
}

export function session({ id, signal }) {
  const [aside, columns] = [h("div.stack"), h("div.columns", { hidden: true })];

  function open() {
    const kind = ["Step", COLUMNS.kind[1], ".fixed"];
    const steps = new Listing(signal, {
      find: (cursor) => search("jobs", { session: id }, cursor, signal),
      draw: (items) =>
        table([COLUMNS.id, COLUMNS.status, kind, COLUMNS.created, COLUMNS.took], items),
      nothing: () => empty("No steps", "A finished step is listed until its `keep` runs out."),
    });
    columns.append(steps.node, aside);
    columns.hidden = false;
  }

  async function close() {
    const consequence = "Its sandbox is destroyed, with its files, variables and processes.";
    if (!(await confirmed("Close this session?", consequence, "Close the session"))) return;
    await call("DELETE", `sessions/${id}`);
    await live.refresh();
  }

  function draw(session) {
    if (columns.hidden) open();
    show(aside, card("Details", null, about(session)));
    return [
      h(
        "div.heading",
        h("div.titled", h("h1", "Session ", h("span.mono", id)), state(session)),
        h("div.controls", !session.ended_at && action("button", "Close", close)),
      ),
      session.reason &&
        note(session.state === "lost" ? "bad" : "idle", sentence(capital(session.reason)), "."),
      session.postponed && note("bad", "It cannot resume yet: ", sentence(session.postponed), "."),
      session.memory_lost &&
        note("idle", "It lost its processes and variables: ", sentence(session.memory_lost), "."),
    ];
  }

  const every = (session) => (session.ended_at ? 0 : 2000);
  const live = new Live(signal, { load: () => get(`sessions/${id}`), draw, every });
  return [live.node, columns];
}
