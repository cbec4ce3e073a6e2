// The URL fragment holds the view and its parameters, so reload, Back and bookmarks restore them.
import { createStore } from "./state.js";

const parseRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const routeStore = createStore(parseRoute());
addEventListener("popstate", () => routeStore.set(parseRoute()));

/** The URL of the current route with `changes` applied. A null or false value removes its parameter. */
export function buildUrl(changes) {
  const entries = Object.entries({ ...routeStore.get(), ...changes });
  return `#${new URLSearchParams(entries.filter(([, value]) => value != null && value !== false))}`;
}

export function navigate(changes, { replace = false, state = replace ? history.state : null } = {}) {
  const url = buildUrl(changes);
  history[replace || url === location.hash ? "replaceState" : "pushState"](state, "", url);
  routeStore.set(parseRoute());
}

// The viewer is one history entry, so that Back closes it.
export const openViewer = (image) => navigate({ open: image }, { state: { viewerEntry: true } });
export const closeViewer = () => (history.state?.viewerEntry ? history.back() : navigate({ open: null }, { replace: true }));
