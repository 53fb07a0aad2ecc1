// The frame, and which page goes in it. The page's address is the fragment.

import { post } from "./api.js";
import { h, show } from "./dom.js";
import { job } from "./job.js";
import { deadLetters, jobs } from "./jobs.js";
import { overview } from "./overview.js";
import { action, empty, to, toasts } from "./parts.js";
import { session, sessions } from "./sessions.js";
import { workers } from "./workers.js";

const SECTIONS = [
  { path: "overview", title: "Overview", page: overview },
  { path: "jobs", title: "Jobs", page: jobs, item: job },
  { path: "sessions", title: "Sessions", page: sessions, item: session },
  { path: "workers", title: "Workers", page: workers, operators: true },
  { path: "dead-letters", title: "Dead letters", page: deadLetters },
];

function styled(name) {
  const link = h("link", { rel: "stylesheet", href: new URL(name, import.meta.url) });
  document.head.append(link);
  return new Promise((resolve) => (link.onload = link.onerror = resolve));
}

async function signOut() {
  await post("sign-out");
  location.replace(location.pathname);
}

export async function start(caller) {
  await Promise.all(["frame.css", "parts.css", "lists.css", "fleet.css", "job.css"].map(styled));
  const sections = SECTIONS.filter((section) => caller.operator || !section.operators);
  const home = caller.operator ? "overview" : "jobs";
  const nav = h("nav", { "aria-label": "Sections" });
  const main = h("main.stack", { tabindex: -1 });
  const mark = h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 });
  const who = h(
    "span.faint",
    { title: `Key ${caller.key_id}` },
    caller.operator ? "Operator" : caller.tenant,
  );
  document.body.replaceChildren(
    action("button.skip", "Skip to the page", () => main.focus()),
    h(
      "header.bar",
      h("a.brand", { href: to("") }, mark, "Goldcage"),
      nav,
      h("div.who", who, action("button.quiet", "Sign out", signOut)),
    ),
    main,
    toasts,
  );

  let leaving;
  function route() {
    leaving?.abort();
    leaving = new AbortController();
    const [path, ...search] = location.hash.replace(/^#\/?/, "").split("?");
    const [name, id, extra] = path.split("/");
    const section = SECTIONS.find((each) => each.path === (name || home));
    // An id goes into routes' addresses, so a link must not be able to make it a path.
    const page = id ? !extra && /^\w+$/.test(id) && section?.item : section?.page;
    const link = (each) =>
      h("a", { href: to(each.path), "aria-current": each === section && "page" }, each.title);
    show(nav, sections.map(link));
    document.title = [page && id?.slice(0, 8), section?.title, "Goldcage"]
      .filter(Boolean)
      .join(" · ");
    const query = new URLSearchParams(search.join("?"));
    const content = page
      ? page({ caller, id, query, signal: leaving.signal })
      : [h("section.card", empty("Not found", "The console has no such page."))];
    document.querySelector("dialog")?.close();
    main.replaceChildren(...content);
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  addEventListener("hashchange", route);
  addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    if (event.key !== "/" || !search || event.target.matches("input, select")) return;
    event.preventDefault();
    search.focus();
    search.select();
  });
  route();
}
