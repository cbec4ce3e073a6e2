// The client's copy of one model's review: its status, predictions and labels. The server's files are the original.
import { requestJson } from "../common/api.js";
import { clearNotification, showError, showMessage } from "../common/notifications.js";
import { createStore } from "../common/state.js";
import { UNKNOWN } from "../common/ui.js";

const BUSY_POLL_INTERVAL_MS = 400, IDLE_POLL_INTERVAL_MS = 2000;
const undoStacks = new Map(); // by label file, which all versions of a model share

export const isRunning = (job) => job?.state === "running";

function parseTable(columns) {
  const rows = columns.image.map((image, index) => ({
    image,
    name: columns.name[index],
    prediction: columns.rejected[index] ? UNKNOWN : columns.classes[columns.nearest_class[index]],
    nearestClass: columns.classes[columns.nearest_class[index]],
    confidence: columns.confidence[index],
    unknownScore: columns.unknown_score[index],
    previousPrediction: columns.previous_predictions[image],
  }));
  const groups = columns.groups?.map((indexes) => indexes.map((index) => rows[index]));
  const suggestions = columns.suggestions.map(({ row, reason }) => Object.assign(rows[row], { reason }));
  return { version: columns.version, rows, groups, suggestions };
}

const parseLabels = ({ version, labels, ungrouped }) => ({ version, labels: new Map(Object.entries(labels)), ungrouped: new Set(ungrouped) });

function applyEdit(annotations, edit, version) {
  const labels = new Map(annotations.labels), ungrouped = new Set(annotations.ungrouped);
  for (const [image, label] of Object.entries(edit.labels)) label === null ? labels.delete(image) : labels.set(image, label);
  for (const [image, isUngrouped] of Object.entries(edit.ungrouped)) isUngrouped ? ungrouped.add(image) : ungrouped.delete(image);
  return { version, labels, ungrouped };
}

export class ReviewSession {
  store = createStore({ status: null, table: null, annotations: null, error: null, fitRequested: false });
  #path;
  #queue = Promise.resolve();
  #pollTimer;
  #closed = false;
  #fitQueued = false;

  constructor(modelNumber) {
    this.#path = `models/${modelNumber}`;
  }

  get undoStack() {
    const key = this.store.get().status?.labels_file;
    if (!undoStacks.has(key)) undoStacks.set(key, []);
    return undoStacks.get(key);
  }

  /** Ask the server to look for added, changed and deleted images. */
  rescan() {
    return this.#enqueue(() => this.#synchronize({ method: "POST" }));
  }

  close() {
    this.#closed = true;
    clearTimeout(this.#pollTimer);
  }

  /** Save `{ labels: { id: name or null }, ungrouped: { id: boolean } }`. Resolves to whether it was saved. */
  saveEdit(edit) {
    return this.#enqueue(async () => this.undoStack.push(await this.#sendEdit(edit)));
  }

  undoEdit() {
    return this.#enqueue(async () => {
      if (!this.undoStack.length) return;
      await this.#sendEdit(this.undoStack.at(-1));
      this.undoStack.pop();
    });
  }

  async startFit() {
    if (this.#fitQueued) return;
    this.#fitQueued = true;
    // The check is queued too: the click that starts a fit may also be the blur that saves a group's name.
    await this.#enqueue(async () => {
      if (!this.store.get().status.has_new_labels) return showMessage("There are no new labels. Label some images first.");
      this.#update({ fitRequested: true });
      await requestJson(`${this.#path}/fit`, { method: "POST" });
      await this.#synchronize();
    });
    this.#fitQueued = false;
    this.#update({ fitRequested: false });
  }

  #update(fields) {
    this.store.set({ ...this.store.get(), ...fields });
  }

  /** Requests run one at a time, so that edits reach the disk in the order in which they were made. */
  #enqueue(task) {
    this.#queue = this.#queue.then(task).then(() => true, (error) => (showError(error), false));
    return this.#queue.finally(() => this.#update({}));
  }

  /** Returns the edit that reverses `edit`. */
  async #sendEdit(edit) {
    const result = await requestJson(`${this.#path}/labels`, { method: "PATCH", json: edit });
    const { annotations } = this.store.get();
    clearNotification();
    if (annotations.version === result.previous_version) this.#update({ annotations: applyEdit(annotations, result.applied, result.version) });
    await this.#synchronize();
    return result.undo;
  }

  /** Fetch the status and whatever it shows to be outdated, and schedule the next poll. */
  async #synchronize(options) {
    try {
      const status = await requestJson(`${this.#path}/review`, options);
      let { table, annotations } = this.store.get();
      if (status.labels_version !== annotations?.version) annotations = parseLabels(await requestJson(`${this.#path}/labels`));
      if (status.table_version && status.table_version !== table?.version) table = parseTable(await requestJson(`${this.#path}/review/images`));
      this.#update({ status, table, annotations, error: null });
    } catch (error) {
      this.#update({ error });
    }
    const { status } = this.store.get();
    const interval = isRunning(status?.analysis) || isRunning(status?.fit) ? BUSY_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS;
    clearTimeout(this.#pollTimer);
    if (!this.#closed) this.#pollTimer = setTimeout(() => this.#enqueue(() => this.#synchronize()), interval);
  }
}
