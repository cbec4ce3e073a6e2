// The query image of the Recognise and Search views: an uploaded file, or an image that the server has.
// Uploads stay in this browser's IndexedDB under the key in the URL, so that reload and Back restore them.
import { fetchImage } from "./images.js";
import { useAsync } from "./state.js";
import { html, useRef } from "./ui.js";

const MAX_STORED_UPLOADS = 20;
export const EMPTY_QUERY = { upload: null, image: null, text: null, box: null, k: null, open: null };

const uploads = new Map();
let database;

function awaitRequest(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function openObjectStore(mode) {
  database ??= awaitRequest(Object.assign(indexedDB.open("afield"), {
    onupgradeneeded: (event) => event.target.result.createObjectStore("uploads"),
  }));
  return (await database).transaction("uploads", mode).objectStore("uploads");
}

async function persistUpload(key, file) {
  const store = await openObjectStore("readwrite");
  store.put(file, key);
  for (const oldKey of (await awaitRequest(store.getAllKeys())).slice(0, -MAX_STORED_UPLOADS)) store.delete(oldKey);
}

/** Store `file` and return its key. Keys sort by time. */
export function storeUpload(file) {
  const key = `${Date.now().toString(36)}-${uploads.size}`;
  uploads.set(key, file);
  persistUpload(key, file).catch(console.warn); // without storage, the upload lasts until the page is reloaded
  return key;
}

async function loadUpload(key) {
  const file = uploads.get(key) ?? (await awaitRequest((await openObjectStore("readonly")).get(key)));
  if (!file) throw new Error("This browser no longer has the uploaded image. Choose it again.");
  return file;
}

/** The options of a POST request about the query image of `route`. */
export async function buildQueryRequest(route, parameters, signal) {
  const body = route.upload ? await loadUpload(route.upload) : undefined;
  return { method: "POST", body, parameters: { image: route.image, ...parameters }, signal };
}

export function useQueryPicture(route, heatmap) {
  const hasImage = route.upload || route.image;
  const load = async (signal) => hasImage && fetchImage("preview", await buildQueryRequest(route, { heatmap }, signal));
  return useAsync(load, [route.upload, route.image, heatmap], hasImage);
}

export function FileChooser({ onFile, large }) {
  const input = useRef();
  function handleChange({ target }) {
    if (target.files.length) onFile(target.files[0]);
    target.value = "";
  }
  return html`
    <button class=${large ? "dropzone large" : "dropzone"} onClick=${() => input.current.click()}>
      <strong>Choose an image</strong><span class="muted">or drop or paste one anywhere</span>
    </button>
    <input type="file" ref=${input} accept="image/*,.heic,.heif,.tif,.tiff,.jp2" hidden onChange=${handleChange} />`;
}
