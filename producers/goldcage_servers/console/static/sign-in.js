// Trades a key for a cookie, then loads the console, which is served only to those who have one.

const form = document.querySelector("form");
const refusal = document.querySelector("#refusal");

/** The key of a sign-in link, taken out of the address bar and the tab's history. */
function linkedKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key !== null) history.replaceState(null, "", location.pathname);
  return key;
}

async function whoami() {
  const answer = await fetch("v1/whoami");
  return answer.ok ? answer.json() : null;
}

async function signIn(key) {
  if (!/^[!-~]+$/.test(key)) throw new Error("That is not a key. Paste the whole of one.");
  const headers = { Authorization: `Bearer ${key}` };
  const answer = await fetch("v1/sign-in", { method: "POST", headers });
  if (answer.status === 401) throw new Error("That key is not known here, or has been revoked.");
  if (!answer.ok) {
    const problem = await answer.json().catch(() => ({}));
    throw new Error(`Cannot sign in: ${problem.detail ?? `the answer was ${answer.status}`}.`);
  }
  const caller = await whoami();
  if (!caller) throw new Error("The browser did not keep the cookie. Allow cookies for this site.");
  return caller;
}

async function enter(finding) {
  try {
    const caller = await finding;
    if (caller) return await (await import("./app/main.js")).start(caller);
  } catch (error) {
    refusal.textContent = error instanceof TypeError ? "Cannot reach the gateway." : error.message;
  }
  form.parentElement.hidden = false;
  form.key.focus();
  form.key.select();
}

form.onsubmit = (event) => {
  event.preventDefault();
  refusal.textContent = "";
  enter(signIn(form.key.value.trim()));
};

// A link pasted into an open tab changes only the fragment.
addEventListener("hashchange", () => location.hash.startsWith("#key=") && location.reload());

const key = linkedKey();
enter(key ? signIn(key) : whoami());
