// Requests to the JSON API, with the bearer token.
import { createStore } from "./state.js";

export const tokenRequiredStore = createStore(false);
let token = sessionStorage.getItem("token");

// Header values are byte strings, and the server compares UTF-8 bytes.
const encodeHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));

/** Use `candidate` for later requests. It is stored only if the server accepts it. */
export async function signIn(candidate) {
  token = candidate.trim().replace(/\p{Cc}/gu, "");
  await request("contents");
  sessionStorage.setItem("token", token);
  tokenRequiredStore.set(false);
}

/** `parameters` with a null or false value are omitted; an array repeats its parameter. */
export async function request(path, { parameters = {}, json, ...options } = {}) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) if (value != null && value !== false) query.append(name, value);
  }
  const headers = token ? { Authorization: `Bearer ${encodeHeader(token)}` } : {};
  if (json) [headers["Content-Type"], options.body] = ["application/json", JSON.stringify(json)];
  const response = await fetch(`api/${path}${query.size ? "?" : ""}${query}`, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not respond. Is afield serve still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    tokenRequiredStore.set(true);
    throw new Error("That is not this server's token.");
  }
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : (detail?.[0]?.msg ?? `The request failed with status ${response.status}.`));
}

export const requestJson = async (path, options) => (await request(path, options)).json();
