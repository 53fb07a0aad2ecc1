// A job's attempts: a bar of where the time went, and each event in turn.

import { h } from "./dom.js";
import { tone } from "./parts.js";
import { between, capital, clock, duration, words } from "./text.js";

/** Each event, with the tone of the stretch that follows it. */
function* events(job) {
  yield { at: job.created_at, what: "Submitted", tone: "wait" };
  for (const attempt of job.attempts) {
    const { number, ending, exit_code: code } = attempt;
    const name = job.attempts.length > 1 ? `Attempt ${number} ` : "";
    const say = (what) => capital(name + what);
    yield { at: attempt.claimed_at, what: say("claimed"), detail: attempt.worker, tone: "idle" };
    if (attempt.began_at) {
      yield {
        at: attempt.began_at,
        what: say("began"),
        detail: `in ${attempt.runtime}`,
        tone: "busy",
      };
    }
    if (attempt.ended_at) {
      const detail = [code != null && `exit code ${code}`, attempt.error]
        .filter(Boolean)
        .join(", ");
      yield {
        at: attempt.ended_at,
        what: say(words(ending)),
        detail,
        tone: "wait",
        dot: tone(ending),
      };
    }
  }
  const last = job.attempts.at(-1);
  if (job.finished_at && !(last?.ending === job.status && last.ended_at === job.finished_at)) {
    yield {
      at: job.finished_at,
      what: capital(words(job.status)),
      tone: "wait",
      dot: tone(job.status),
    };
  }
}

export function timeline(job) {
  const all = [...events(job)];
  const end = job.finished_at ?? job.now;
  const whole = between(job.created_at, end) || 1;
  const stretch = (event, at) => {
    const seconds = between(event.at, all[at + 1]?.at ?? end);
    const title = `${{ wait: "Waiting", idle: "Starting", busy: "Running" }[event.tone]}, ${duration(seconds)}`;
    return (
      seconds > 0 &&
      h(`i.${event.tone}`, { title, style: { width: `${(100 * seconds) / whole}%` } })
    );
  };
  const entry = (event, at) =>
    h(
      `li.${event.dot ?? event.tone}`,
      h("span", event.what),
      h(
        "time",
        { datetime: event.at },
        at ? `+${duration(between(job.created_at, event.at))}` : clock(event.at),
      ),
      event.detail && h("small", event.detail),
    );
  return h(
    "div.timeline",
    h("div.stretches", { "aria-hidden": "true" }, all.map(stretch)),
    h("ol", all.map(entry)),
  );
}
