// Submits a job, prints its output as it is written, and then its result.
//
//     export GOLDCAGE_KEY=$(goldcage keys create acme)
//     npm install && npm run generate && npm start -- 'echo one; sleep 1; echo two'

import createClient from "openapi-fetch";
import type { components, paths } from "./goldcage.js";

type Schemas = components["schemas"];

const api = createClient<paths>({
  baseUrl: process.env.GOLDCAGE_URL ?? "http://127.0.0.1:8700",
  headers: { Authorization: `Bearer ${process.env.GOLDCAGE_KEY}` },
});

function must<T>(answer: { data?: T; error?: Schemas["ProblemDocument"]; response: Response }) {
  if (!answer.data) throw new Error(answer.error?.detail ?? answer.response.statusText);
  return answer.data;
}

/** The server-sent events of a job's log. The gateway writes each field on one line. */
async function* events(id: string) {
  const path = { id };
  const body = must(await api.GET("/v1/jobs/{id}/logs", { params: { path }, parseAs: "stream" }));
  let rest = "";
  for await (const text of body.pipeThrough(new TextDecoderStream())) {
    const blocks = (rest + text).split("\n\n");
    rest = blocks.pop()!;
    for (const block of blocks) {
      const [, name, data] = /^event: (.*)\ndata: (.*)$/m.exec(block) ?? [];
      if (name) yield { name, ...JSON.parse(data) };
    }
  }
}

const shell = process.argv[2] ?? "for n in 1 2 3; do echo $n; sleep 1; done";
let job = must(await api.POST("/v1/jobs", { body: { shell } }));

for await (const { name, data, waiting_for } of events(job.id)) {
  if (name === "waiting") console.error(waiting_for);
  if (name === "stdout" || name === "stderr") {
    const output = name === "stdout" ? process.stdout : process.stderr;
    output.write(typeof data === "string" ? data : Buffer.from(data.base64, "base64"));
  }
}

// Past this loop, the job's type is that of a finished one.
while (job.status === "queued" || job.status === "running") {
  const params = { path: { id: job.id }, query: { wait: 30 } };
  job = must(await api.GET("/v1/jobs/{id}", { params }));
}
console.log(`${job.status}, with exit code ${job.exit_code}`);
process.exitCode = job.exit_code ?? 1;
