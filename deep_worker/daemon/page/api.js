// Signing in, and requests to the daemon.

const SESSION = "deep-worker-session";
const PROTOCOL = "x-deep-worker-protocol";
const UNENDED = "deep-worker-unended"; // the hashes of sessions that were given up while the daemon did not answer
export const UNREACHABLE = "The daemon does not answer. If it has stopped, start it with `dwcli web`.";
export let protocol = ""; // of the daemon that served this page
/** Who has signed in. The owner has no name. */
export const me = { name: "", role: "owner" };
export const mayAct = () => me.role !== "viewer";

export class ApiError extends Error {
  /** `status` is 0 when no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const isSignedIn = () => Boolean(localStorage.getItem(SESSION));

export const signIn = async (code) => keep(await post("/web/sign-in", { code }));
export const signInMember = async (token) => keep(await post("/web/member-sign-in", { token }));

async function keep({ session }) {
  await giveUp(() => localStorage.setItem(SESSION, session)); // or an earlier one would outlast the next Sign out
}

export async function signOut() {
  await giveUp(forget);
  await endSessions();
  dispatchEvent(new Event("signed-out"));
}

const forget = () => localStorage.removeItem(SESSION);
export const unended = () => localStorage.getItem(UNENDED)?.split(" ") ?? [];

/** Note the present session as one to end, and `replace` it. Its hash is enough to end it, and no use to sign in. */
async function giveUp(replace) {
  if (isSignedIn()) {
    const hash = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(localStorage.getItem(SESSION)));
    const id = Array.from(new Uint8Array(hash), (byte) => byte.toString(16).padStart(2, "0")).join("");
    localStorage.setItem(UNENDED, [...unended(), id].join(" "));
  }
  replace();
}

/** Have the daemon end the sessions that were given up. If it does not answer, they stay noted. */
export async function endSessions() {
  const sessions = unended();
  if (!sessions.length) return;
  try {
    await request("/web/sign-out", { ...posting({ sessions }), signal: AbortSignal.timeout(5000) });
    if (String(unended()) === String(sessions)) localStorage.removeItem(UNENDED);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
  }
}

/** Check the session, and learn whose it is and the protocol. A session may be older than the daemon. */
export async function greet() {
  protocol = String((await get("/v1/health")).protocol);
  Object.assign(me, await get("/internal/me"));
}

export async function request(path, options = {}) {
  const session = localStorage.getItem(SESSION);
  const headers = { authorization: `Bearer ${session}`, [PROTOCOL]: protocol, ...options.headers };
  const response = await fetch(path, { ...options, headers }).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401 && !path.startsWith("/web/") && session === localStorage.getItem(SESSION)) {
    forget();
    dispatchEvent(new Event("signed-out"));
  }
  if (protocol && response.headers.get(PROTOCOL) !== protocol) {
    throw new ApiError(response.status, "The daemon is of another version now. Reload this page.");
  }
  throw new ApiError(response.status, (await response.json().catch(unreachable)).error);
}

function unreachable() {
  throw new ApiError(0, UNREACHABLE);
}

export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export async function get(path, query = {}) {
  return (await request(withQuery(path, query))).json().catch(unreachable);
}

export async function post(path, body = {}, headers = {}) {
  return (await request(path, posting(body, headers))).json().catch(unreachable);
}

function posting(body, headers = {}) {
  return { method: "POST", body: JSON.stringify(body), headers: { "content-type": "application/json", ...headers } };
}

/** A template tag: the values become path segments, whatever they hold. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));
