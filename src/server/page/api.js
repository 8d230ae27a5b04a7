// Requests to the server. A refusal is thrown as an Error with `status` and the fields of its body.
import { settings } from "./settings.js";

const NO_KEY = "The API key is missing or wrong.";
const NO_SERVER = "The server cannot be reached. Is “wyrm serve” running?";

// Ollama's routes give only a string.
export function failure(error, status) {
  return Object.assign(new Error(error.message ?? error), error.message && error, { status });
}

function connectionLost(error) {
  throw error.name === "AbortError" ? error : new Error(NO_SERVER);
}

// `body` is a file, or a value to send as JSON.
export async function api(path, { body, signal, method = body ? "POST" : "GET" } = {}) {
  const headers = new Headers();
  try {
    if (settings.key) headers.set("Authorization", `Bearer ${settings.key}`);
  } catch {
    throw failure(NO_KEY, 401);
  }
  if (body && !(body instanceof Blob)) {
    headers.set("Content-Type", "application/json");
    body = JSON.stringify(body);
  }
  const response = await fetch(path, { method, headers, body, signal }).catch(connectionLost);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({})); // a proxy's refusal is not JSON
  throw failure(response.status === 401 ? NO_KEY : error ?? `The server answered ${response.status}.`, response.status);
}

export async function apiJson(path, options) {
  return (await api(path, options)).json().catch(connectionLost);
}

// Every stream ends with a line that says so, at which the caller stops reading.
export async function* apiLines(path, options) {
  const reader = (await api(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let pending = ""; ; ) {
      const { value, done } = await reader.read().catch(connectionLost);
      if (done) throw new Error("The server closed the connection.");
      const lines = (pending + value).split("\n");
      pending = lines.pop();
      yield* lines;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
