// Observable values, and hooks for asynchronous data and DOM events.
import { useEffect, useLayoutEffect, useRef, useState } from "./ui.js";

export function createStore(value) {
  const listeners = new Set();
  return {
    get: () => value,
    set(newValue) {
      value = newValue;
      for (const listener of listeners) listener(value);
    },
    subscribe(listener) {
      listeners.add(listener);
      return () => listeners.delete(listener);
    },
  };
}

export function useStore(store) {
  const [, setValue] = useState(store.get());
  useLayoutEffect(() => (setValue(store.get()), store.subscribe(setValue)), [store]);
  return store.get();
}

/**
 * Run `load(signal)` whenever `dependencies` change, and return `{ data, error, loading }`.
 * A superseded call is aborted and its result is discarded, so responses cannot arrive out of order.
 * `data` of the previous call stays visible while `resetKey` is unchanged.
 */
export function useAsync(load, dependencies, resetKey = JSON.stringify(dependencies)) {
  const [result, setResult] = useState({});
  const requestKey = JSON.stringify(dependencies);
  useEffect(() => {
    const controller = new AbortController();
    const storeResult = (fields) => controller.signal.aborted || setResult({ requestKey, resetKey, ...fields });
    (async () => load(controller.signal))().then((data) => storeResult({ data }), (error) => storeResult({ error }));
    return () => controller.abort();
  }, [requestKey]);
  const loading = result.requestKey !== requestKey;
  return { data: result.resetKey === resetKey ? result.data : undefined, error: loading ? undefined : result.error, loading };
}

/** A ref that always holds the value of the latest render. */
export function useLatest(value) {
  const ref = useRef();
  ref.current = value;
  return ref;
}

export function useEventListener(target, type, handler) {
  const latestHandler = useLatest(handler);
  useLayoutEffect(() => {
    const listener = (event) => latestHandler.current(event);
    target.addEventListener(type, listener);
    return () => target.removeEventListener(type, listener);
  }, [target, type]);
}
