// Fetches the reports, with the reader's token. Its errors are sentences for the reader.

const REPORTS = ["availability", "nodes", "gpus", "jobs", "waiting", "queues", "usage", "reservations"];
const TIMEOUT_SECONDS = 30;
const MAX_NAMED = 5;

let whySignedOut = null;
let named = [];

export const hasToken = () => Boolean(sessionStorage.getItem("token"));

export function signIn(token) {
  // Anything else is no part of a token, and not allowed in a header.
  sessionStorage.setItem("token", token.replace(/^\s*Bearer\s/i, "").replace(/[^!-~]/g, ""));
  whySignedOut = null;
}

export function signOut() {
  sessionStorage.removeItem("token");
}

export async function fetchReports() {
  // The status goes first, so that Kubernetes is asked about the token once and not for each report.
  const status = await report("status");
  const others = await Promise.all(REPORTS.map(async (name) => [name, await report(name)]));
  return { status, whySignedOut, ...Object.fromEntries(others) };
}

// In a large cluster gpupin asks Kubernetes only about the namespaces that are likely to be the
// reader's. A search for NAMESPACE/ adds that one, for as long as the tab is open.
export function nameNamespace(name) {
  const isNew = hasToken() && !named.includes(name);
  if (isNew) named = [name, ...named].slice(0, MAX_NAMED);
  return isNew;
}

async function report(name) {
  const token = sessionStorage.getItem("token");
  const query = token && named.length ? `?${new URLSearchParams(named.map((each) => ["namespace", each]))}` : "";
  const response = await fetch(`api/v1/${name}${query}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_SECONDS * 1000),
  }).catch((error) => {
    throw new Error(error.name === "TimeoutError"
      ? `gpupin gave no answer in ${TIMEOUT_SECONDS} seconds`
      : "gpupin cannot be reached. Check your connection, or the port-forward");
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  // In an upgrade, an older server may answer.
  if (response.status === 404 && name === "reservations") return { reservations: [] };
  if (!body?.error) {
    throw new Error(`something other than gpupin answered, with status ${response.status}. `
      + "If that is a login page, reload this one");
  }
  if (response.status !== 401 || !token) throw new Error(body.error);
  if (token === sessionStorage.getItem("token")) {
    signOut();
    whySignedOut = body.error;
  }
  return report(name);
}
