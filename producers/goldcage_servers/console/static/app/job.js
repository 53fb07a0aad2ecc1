// One job: what it ran, what it wrote and what came of it.

import { get, Live, post } from "./api.js";
import { h, show } from "./dom.js";
import { code, egress, files, value } from "./job-content.js";
import { Output } from "./output.js";
import {
  action,
  card,
  confirmed,
  facts,
  jobLink,
  labels,
  note,
  risk,
  sentence,
  sessionLink,
  status,
  time,
  to,
  toast,
} from "./parts.js";
import { between, capital, duration, size } from "./text.js";
import { timeline } from "./timeline.js";

function controls(job, refresh) {
  async function cancel() {
    if (
      !(await confirmed(
        "Cancel this job?",
        "It is stopped. Its output so far is kept.",
        "Cancel the job",
      ))
    )
      return;
    await post(`jobs/${job.id}/cancel`);
    await refresh();
  }
  async function retry() {
    const consequence = "The same action runs as a new job, with whatever effects it has.";
    if (!(await confirmed("Run this job again?", consequence, "Run it again"))) return;
    location.hash = to(`jobs/${(await post(`jobs/${job.id}/retry`)).id}`);
    toast("This is the new job.");
  }
  if (!job.finished_at) return action("button", "Cancel", cancel);
  return !job.session && action("button", "Retry", retry);
}

function about(job) {
  const { usage, exit_code } = job.outcome ?? {};
  const hook = job.webhook;
  return facts({
    "Exit code": exit_code,
    Tenant: job.tenant,
    Submitted: time(job.created_at),
    Took: job.finished_at && duration(between(job.created_at, job.finished_at)),
    CPU: usage?.cpu_seconds > 0 && duration(usage.cpu_seconds),
    "Peak memory": usage?.peak_memory_bytes > 0 && size(usage.peak_memory_bytes),
    Labels: labels(job.labels),
    Key: job.key && h("span.mono", job.key),
    Session: job.session && sessionLink(job.session),
    "Retry of": job.parent && jobLink(job.parent),
    "Retried as": job.child && jobLink(job.child),
    Webhook: hook && [status(hook.state), hook.error && h("p.faint", hook.error)],
    "Kept until": time(job.expires_at),
    Trace: h("span.mono", job.trace_id),
  });
}

function notes(job) {
  const said = (kind, text) => text && note(kind, sentence(capital(text)), ".");
  return [
    job.status === "queued" && said("warn", job.waiting_for),
    said("bad", job.error),
    job.outcome?.variables_lost &&
      note("warn", "The session's Python started afresh, without its variables."),
    job.dead && note("idle", "This job is a dead letter."),
    job.outcome && missing(job.outcome),
  ];
}

function missing({ truncated, cuts, figures_dropped: figures, displays_dropped: displays }) {
  const said = Object.entries(cuts).map(([name, { offset, size }]) => {
    const [went, before] = [size, offset].map((bytes) => bytes.toLocaleString("en"));
    return `${went} bytes of its ${name} were dropped after the first ${before}.`;
  });
  // A worker of an earlier release does not count them.
  if (truncated && !said.length) said.push("The middle of its output was dropped.");
  if (figures) said.push(`Figures that it drew and could not return: ${figures}.`);
  if (displays > figures) said.push(`Other displays that were left out: ${displays - figures}.`);
  return said.length > 0 && note("warn", said.join(" "));
}

function side(job) {
  const shared =
    job.outcome?.shared_kernel && h("li", "It shared a kernel with others of its batch.");
  const reasons = job.reasons.map((reason) => h("li", sentence(capital(reason))));
  return [
    card("Details", null, about(job)),
    card("Why this risk", risk(job.risk), h("ul.reasons", reasons, shared)),
    card("Timeline", null, timeline(job)),
  ];
}

export function job({ id, signal }) {
  // The output and the code keep their own nodes, so that a refresh does not disturb them.
  const [results, aside] = [h("div.stack"), h("div.stack")];
  const [column, columns] = [h("div.stack"), h("div.columns", { hidden: true })];
  columns.append(column, aside);

  function open({ op }) {
    const output = new Output(id, signal, () => live.refresh());
    const load = () => get(`jobs/${id}/code`);
    function drawCode(action) {
      output.limitTo(action.max_output, op === "start");
      return code(action, op);
    }
    const source = new Live(signal, { load, draw: drawCode, every: () => 0 });
    column.append(source.node, output.node, results);
    columns.hidden = false;
  }

  function draw(job) {
    if (columns.hidden) open(job);
    show(results, job.outcome && [value(job), files(job), egress(job.outcome.egress)]);
    show(aside, side(job));
    return [
      h(
        "div.heading",
        h("div.titled", h("h1", "Job ", h("span.mono", job.id)), status(job.status)),
        h(
          "div.controls",
          controls(job, () => live.refresh()),
        ),
      ),
      notes(job),
    ];
  }

  const every = (job) => (!job.finished_at ? 1000 : job.webhook?.state === "pending" ? 3000 : 0);
  const live = new Live(signal, { load: () => get(`jobs/${id}/detail`), draw, every });
  return [live.node, columns];
}
