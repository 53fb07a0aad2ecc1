// The workers, and the sandboxes that each keeps warm.

import { get, Live } from "./api.js";
import { h } from "./dom.js";
import { empty, heading, meter, none, risk, RISKS, sentence, status, table } from "./parts.js";
import { capital, count, plural, size } from "./text.js";

const busy = (worker) => [meter(worker.busy / worker.slots), `${worker.busy} of ${worker.slots}`];

function warm(worker) {
  const shape = (pool) =>
    [
      pool.image,
      size(pool.memory_mb * 2 ** 20),
      plural(pool.cpus, "CPU"),
      worker.runtime !== pool.runtime && pool.runtime,
    ]
      .filter(Boolean)
      .join(" · ");
  const pools = worker.pools.map((pool) =>
    h("p", `${count(pool.ready)} ready `, h("span.faint", shape(pool))),
  );
  return pools.length ? pools : `${count(worker.warm)} ready`;
}

const COLUMNS = [
  [
    "Worker",
    (worker) => [
      h("span.mono", worker.id),
      worker.problem && h("p.bad", sentence(capital(worker.problem))),
    ],
    ".prose",
  ],
  ["State", (worker) => status(worker.state)],
  ["Risk", (worker) => risk(worker.risk)],
  ["Runtime", (worker) => worker.runtime],
  ["Busy", busy],
  ["Sessions", (worker) => worker.sessions || none()],
  ["Warm pool", warm],
  ["Images", (worker) => [...new Set(worker.images)].join(", "), ".prose.wider.faint"],
];

export function workers({ signal }) {
  const byRisk = (a, b) => RISKS.indexOf(a.risk) - RISKS.indexOf(b.risk);
  const draw = (fleet) =>
    h(
      "section.card.workers",
      fleet.workers.length
        ? table(COLUMNS, fleet.workers.toSorted(byRisk))
        : empty(
            "No workers",
            "Jobs wait until there is one. Start one with `goldcage worker --risk medium`.",
          ),
    );
  return [heading("Workers"), new Live(signal, { load: () => get("fleet"), draw }).node];
}
