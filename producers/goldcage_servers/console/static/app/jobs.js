// The list of jobs with its search, and the dead letters.

import { get, post } from "./api.js";
import { h, show } from "./dom.js";
import { field, filtered, select } from "./filters.js";
import { Listing, search } from "./listing.js";
import {
  action,
  confirmed,
  empty,
  heading,
  jobLink,
  labels,
  none,
  risk,
  RISKS,
  status,
  table,
  time,
  toast,
} from "./parts.js";
import { between, duration, plural } from "./text.js";

const STATUSES = [
  "queued",
  "running",
  "succeeded",
  "failed",
  "timed_out",
  "out_of_memory",
  "cancelled",
  "denied",
  "expired",
  "lost",
  "error",
];
const FILTERS = ["label", "status", "risk", "tenant"];
const ID = /^[0-9a-f]{24}$/;

export const COLUMNS = {
  id: ["Job", (job) => jobLink(job.id), ".id"],
  status: ["Status", (job) => status(job.status), ".state"],
  risk: ["Risk", (job) => risk(job.risk), ".wide.fixed"],
  kind: ["Kind", (job) => job.op ?? job.kind, ".wide.fixed.faint"],
  tenant: ["Tenant", (job) => h("span.clip", { title: job.tenant }, job.tenant), ".wide.state"],
  labels: ["Labels", (job) => labels(job.labels, 2), ".wider"],
  created: ["Submitted", (job) => time(job.created_at), ".number.state"],
  took: [
    "Took",
    (job) => (job.finished_at ? duration(between(job.created_at, job.finished_at)) : none()),
    ".number.wide.fixed",
  ],
};

async function byId(id) {
  try {
    return [await get(`jobs/${id}/state`)];
  } catch (error) {
    if (error.status === 404) return [];
    throw error;
  }
}

/** The search box holds one job's id, or labels with commas between them. */
async function find({ label, ...filters }, cursor, signal) {
  const named = ID.test(label.toLowerCase()) ? await byId(label.toLowerCase()) : [];
  if (named.length) return { items: named };
  const several = label.split(/,\s+(?=[^,=]+=)/); // A value may hold a comma too.
  return search("jobs", { ...filters, label: several }, cursor, signal);
}

export function jobs({ caller, query, signal }) {
  const fields = [
    field("label", "Job id, or label as name=value", query),
    select("status", "Any status", STATUSES, query),
    select("risk", "Any risk", RISKS, query),
    caller.operator && field("tenant", "Tenant", query),
  ];
  const columns = Object.values({ ...COLUMNS, tenant: caller.operator && COLUMNS.tenant });
  const list = (filters, until) =>
    new Listing(until, {
      find: (cursor) => find(filters, cursor, until),
      draw: (items) => table(columns, items),
      nothing: () =>
        FILTERS.some((name) => filters[name])
          ? empty(
              "No job matches",
              "Ids, labels and tenants must be given whole. A finished job is listed until its `keep` runs out.",
            )
          : empty("No jobs yet", "Try `goldcage run -- echo hello`, and it will appear here."),
    });
  return [heading("Jobs"), ...filtered("jobs", signal, fields, list)];
}

export function deadLetters({ caller, signal }) {
  async function replay(ids) {
    let replayed = 0;
    const refusals = [];
    for (const id of ids) {
      await post(`jobs/${id}/replay`).then(
        () => replayed++,
        (error) => refusals.push(error.message),
      );
    }
    const done = `Replayed ${plural(replayed, "job")}.`;
    if (refusals.length) toast(`${done} ${refusals.length} refused: ${refusals[0]}`, "bad");
    else toast(done);
    await listing.renew();
  }
  async function ask(ids) {
    const risked = "A lost job may already have had its effects, and would have them again.";
    if (await confirmed(`Replay ${plural(ids.length, "job")}?`, risked, "Replay"))
      await replay(ids);
  }

  const top = h("div");
  const offer = (items) => {
    const oldestFirst = items.map((job) => job.id).reverse();
    const all =
      items.length > 1 && action("button", `Replay these ${items.length}`, () => ask(oldestFirst));
    show(top, heading("Dead letters", all));
  };
  const columns = [
    COLUMNS.id,
    COLUMNS.status,
    COLUMNS.risk,
    caller.operator && COLUMNS.tenant,
    ["Why", (job) => h("span.prose", job.error), ".wide"],
    ["Ended", (job) => time(job.finished_at), ".number.wider.state"],
    [
      "",
      (job) =>
        action("button.small", "Replay", () => ask([job.id]), { "aria-label": `Replay ${job.id}` }),
      ".number.fixed",
    ],
  ];
  const listing = new Listing(signal, {
    find: (cursor) => search("jobs", { dead: true }, cursor, signal),
    draw: (items) => (offer(items), table(columns, items)),
    nothing: () => {
      offer([]);
      return empty(
        "No dead letters",
        "A job comes here when the fleet has failed it: it ended `lost` or `error`.",
      );
    },
  });
  offer([]);
  return [top, listing.node];
}
