// The fleet at a glance: totals, four charts for each risk, and storage. A tenant sees the last.

import { get, Live, post } from "./api.js";
import { Chart } from "./chart.js";
import { h, show } from "./dom.js";
import { action, heading, note, risk, RISKS, sentence, status, to, toast } from "./parts.js";
import { storage } from "./storage.js";
import { capital, compact, count, duration, plural } from "./text.js";

const SPANS = { "10m": "10 min", "1h": "1 hour", "24h": "24 hours" };

const CHARTS = [
  {
    title: "Depth",
    format: compact,
    least: 5,
    series: [
      { name: "queued", tone: "warn", read: (point) => point.queued },
      { name: "running", tone: "busy", read: (point) => point.running },
    ],
  },
  {
    title: "Oldest wait",
    format: duration,
    least: 1,
    timed: true,
    series: [{ tone: "warn", read: (point) => point.oldest_wait }],
  },
  {
    title: "Throughput, per minute",
    format: compact,
    least: 10,
    series: [
      { name: "succeeded", tone: "good", read: (point) => point.succeeded },
      { name: "did not", tone: "bad", read: (point) => point.unsuccessful },
    ],
  },
  {
    title: "Latency",
    format: duration,
    least: 0.05,
    timed: true,
    series: [
      { name: "median", tone: "busy", read: (point) => point.p50 },
      { name: "p95", tone: "idle", read: (point) => point.p95 },
    ],
  },
];

/** Points for the charts. Each has its rates over half a minute or more: less is too noisy. */
function plotted(periods) {
  const points = periods.map((period) => ({ ...period, at: Date.parse(period.at) }));
  return points.map((point) => {
    const recent = points.filter(({ at }) => at <= point.at && at > point.at - 28_000);
    const sum = (name) => recent.reduce((total, each) => total + each[name], 0);
    const rate = (name) => (60 * sum(name)) / sum("seconds");
    return { ...point, succeeded: rate("succeeded"), unsuccessful: rate("unsuccessful") };
  });
}

function totals(fleet) {
  const sum = (name) => fleet.queues.reduce((total, queue) => total + queue[name], 0);
  const tile = (title, number, href, alarm) =>
    h(alarm ? "a.tile.bad" : "a.tile", { href }, h("span", title), h("b", count(number)));
  return h(
    "div.tiles",
    tile("Queued", sum("queued"), to("jobs", { status: "queued" })),
    tile("Running", sum("running"), to("jobs", { status: "running" })),
    tile("Finished", sum("finished"), to("jobs")),
    tile("Sessions", sum("sessions"), to("sessions")),
    tile(
      "Workers",
      fleet.workers.length,
      to("workers"),
      fleet.workers.some((each) => each.problem),
    ),
    tile("Dead letters", fleet.dead_letters, to("dead-letters"), fleet.dead_letters),
  );
}

function queueHeader(queue, workers, refresh) {
  const ready = workers.filter((each) => each.risk === queue.risk && each.state === "ready");
  const said = [
    ready.length ? plural(ready.length, "worker") : "No workers",
    [...new Set(ready.map((each) => each.runtime))].join(", "),
    queue.delayed && `${count(queue.delayed)} delayed`,
  ];
  const verb = queue.paused ? "resume" : "pause";
  async function toggle() {
    await post(`queues/${queue.risk}/${verb}`);
    toast(
      queue.paused
        ? `The ${queue.risk} queue is open.`
        : "Paused. Running jobs go on, and new ones wait.",
    );
    await refresh();
  }
  return [
    h(
      "header",
      h("h2", h("a", { href: to("jobs", { risk: queue.risk }) }, risk(queue.risk), " risk")),
      h("span.faint", said.filter(Boolean).join(" · ")),
      h("span", queue.paused && status("paused")),
      action("button.small", capital(verb), toggle, {
        "aria-label": `${capital(verb)} ${queue.risk}`,
      }),
    ),
    queue.problem && note("warn", sentence(capital(queue.problem)), "."),
  ];
}

export function overview({ caller, query, signal }) {
  if (!caller.operator) return [heading("Overview"), storage(signal)];
  const span = Object.hasOwn(SPANS, query.get("span")) ? query.get("span") : "10m";
  const sections = RISKS.map((name) => {
    const [head, charts] = [h("div"), CHARTS.map((each) => new Chart(each))];
    const node = h(
      "section.card.queue",
      head,
      h(
        "div.charts",
        charts.map((each) => each.node),
      ),
    );
    return { name, head, charts, node };
  });
  const queues = h(
    "div.stack",
    { hidden: true },
    sections.map((each) => each.node),
  );

  function draw([fleet, history]) {
    const { step } = history;
    const end = Date.parse(history.now);
    for (const { name, head, charts } of sections) {
      const queue = fleet.queues.find((each) => each.risk === name);
      const points = plotted(history.risks[name]).filter(
        ({ at }) => at >= end - 1000 * history.seconds,
      );
      // A young fleet's short past fills the width.
      const from = Math.min(points[0]?.at ?? end, end - 12_000 * step);
      const timed = points.findLast(
        ({ at, p50 }) => p50 != null && at > end - 1000 * Math.max(60, step),
      );
      const present = { ...points.at(-1), ...queue, p50: timed?.p50, p95: timed?.p95 };
      show(
        head,
        queueHeader(queue, fleet.workers, () => live.refresh()),
      );
      for (const chart of charts) chart.update({ points, present, from, to: end, step });
    }
    queues.hidden = false;
    return totals(fleet);
  }

  const load = () => Promise.all([get("fleet"), get("fleet/history", { span })]);
  const live = new Live(signal, { load, draw });
  const choice = ([name, label]) =>
    h(
      "a",
      { href: to("overview", { span: name }), "aria-current": name === span && "true" },
      label,
    );
  const spans = h("nav.choices", { "aria-label": "Time shown" }, Object.entries(SPANS).map(choice));
  return [heading("Overview", spans), live.node, queues, storage(signal)];
}
