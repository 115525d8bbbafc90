// Requests to the server. Addresses are relative, so that the page also works under a proxy's path.

export const NO_ANSWER = "The server does not answer.";

/** The reply to a request. A failure throws an Error whose message is meant for the user. */
export async function request(route, init = {}) {
  const reply = await fetch(route, init).catch(() => { throw new Error(NO_ANSWER); });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null); // a proxy's own error is not JSON
  throw new Error(body?.error ?? `The server failed, with status ${reply.status}.`);
}

export async function getJson(route, init) {
  return (await request(route, init)).json().catch(() => { throw new Error("The server's reply cannot be read."); });
}

export function postJson(route, fields, signal) {
  const headers = { "Content-Type": "application/json" };
  return getJson(route, { method: "POST", headers, body: JSON.stringify(fields), signal });
}

export function postForm(route, fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.set(name, value);
  return getJson(route, { method: "POST", body, signal });
}
