// Where the page starts: sign in by the link's code or an earlier session, or say how to.

import { ApiError, endSessions, greet, isSignedIn, mayAct, signIn, signInMember, unended } from "./api.js";
import { h, patch } from "./dom.js";
import { actions } from "./parts.js";
import { showShell } from "./shell.js";
import { message } from "./text.js";
import { applyTheme } from "./theme.js";

const UNENDED = "This browser has forgotten its session, but the daemon did not answer, so it could not end it. \
It does so when this page next loads.";
const [why, unendedNote] = [h("p.muted"), h("p.warning", UNENDED)];
let shown;

async function start() {
  const code = /^#code=(.*)/.exec(location.hash)?.[1];
  let refusal = "You are signed out, or your session has expired.";
  shown?.abort();
  try {
    if (code !== undefined) {
      history.replaceState(null, "", "/");
      await signIn(code).catch((error) => {
        if (error.status !== 401) throw error;
        refusal = "This link is used or has expired."; // no matter, if the browser has a session
      });
    }
    await endSessions();
    if (!isSignedIn()) return showGate(refusal);
    await greet();
    document.body.classList.toggle("read-only", !mayAct());
    shown?.abort();
    showShell((shown = new AbortController()).signal);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    showGate(error.status === 401 ? refusal : error.message);
  }
}

function showGate(reason) {
  shown?.abort();
  shown = null;
  document.title = "Sign in · deep-worker";
  patch(why, message(reason), " For a new link, run:");
  unendedNote.hidden = isSignedIn() || !unended().length;
  if (why.isConnected) return; // each request under way may be refused in turn, and must not wipe a token being typed
  document.body.replaceChildren(
    h(
      "main.gate",
      h("img", { src: "/web/logo.svg", alt: "" }),
      h("h1", "Sign in from your terminal"),
      why,
      h("pre.card", "dwcli web"),
      memberForm(),
      unendedNote,
    ),
  );
}

function memberForm() {
  const act = actions();
  const token = h("input", { type: "password", autocomplete: "current-password", required: true });
  function onsubmit(event) {
    event.preventDefault();
    act(() => signInMember(token.value).then(start));
  }
  const field = h("label", h("span.muted", "Or, as a team member, give your token"), token);
  return h("form", { onsubmit }, field, h("button.primary", "Sign in"), act.problem);
}

addEventListener("signed-out", () => showGate("You are signed out, or your session has expired."));
addEventListener("hashchange", () => location.hash.startsWith("#code=") && start());
addEventListener("storage", () => {
  applyTheme();
  if (isSignedIn() !== Boolean(shown)) start(); // another tab has signed in or out
});
applyTheme();
start();
