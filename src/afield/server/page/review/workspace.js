// The frame of the Review and Groups views: the label count, undo, fitting again and its result.
import { ErrorMessage } from "../common/notifications.js";
import { buildUrl, navigate } from "../common/router.js";
import { useEventListener, useStore } from "../common/state.js";
import { formatCount, formatNumber, html, Placeholder, Progress, useEffect, useMemo, useRef, useState } from "../common/ui.js";
import { ImageBrowser } from "./browser.js";
import { GroupList } from "./groups.js";
import { isRunning, ReviewSession } from "./session.js";

function FitSummary({ changes, model }) {
  const storageKey = `dismissed ${model.name} ${changes.label_count} ${changes.changed_count}`;
  const [dismissed, setDismissed] = useState(sessionStorage.getItem(storageKey));
  if (dismissed) return null;
  const transitions = changes.transitions.map(({ before, after, count }) => `${formatNumber(count)} from ${before} to ${after}`);
  return html`<div class="banner success fit-summary" role="status">
    <span>
      <strong>Saved as ${model.name}, with ${formatCount(changes.label_count, "label")}.</strong>${" "}
      ${changes.new_classes.length > 0 && `New: ${changes.new_classes.join(", ")}. `}
      ${changes.changed_count
        ? html`<a href=${buildUrl({ view: "review", filter: "changed" })}>${formatCount(changes.changed_count, "answer")} changed</a> since ${changes.previous_model}: ${transitions.join("; ")}. `
        : `No answer changed since ${changes.previous_model}. `}
      Unknown: ${formatNumber(changes.unknown_before)} before, ${formatNumber(changes.unknown_after)} now.
    </span>
    <button class="icon" aria-label="Dismiss" onClick=${() => (sessionStorage.setItem(storageKey, true), setDismissed(true))}>×</button>
  </div>`;
}

/** Switch to the new model when a fit that this tab has seen running or has requested is finished. */
function useFitCompletion(status, fitRequested, reloadContents) {
  const awaitingFit = useRef(false);
  useEffect(() => {
    if (fitRequested || isRunning(status?.fit)) awaitingFit.current = true;
    else if (awaitingFit.current) {
      awaitingFit.current = false;
      if (status.fit?.state === "done") navigate({ model: status.base === 0 ? null : status.latest, filter: null, open: null }, { replace: true });
    }
  }, [status, fitRequested]);
  useEffect(reloadContents, [status?.latest]);
}

export function ReviewWorkspace({ view, model, route, reloadContents }) {
  const session = useMemo(() => new ReviewSession(model.number), []);
  const { status, table, annotations, error, fitRequested } = useStore(session.store);
  useEffect(() => () => session.close(), []);
  useEffect(() => void session.rescan(), [view]);
  useEventListener(window, "focus", () => session.rescan());
  useEventListener(document, "keydown", (event) => {
    const isTyping = event.target.matches("input:not([type=checkbox])");
    if ((event.ctrlKey || event.metaKey) && !event.shiftKey && event.key === "z" && !isTyping) event.preventDefault(), session.undoEdit();
  });
  useFitCompletion(status, fitRequested, reloadContents);
  const classOptions = useMemo(() => {
    const names = new Set([...model.classes, ...(annotations?.labels.values() ?? [])]);
    return [...names].sort().map((name) => html`<option value=${name} />`);
  }, [annotations]);

  if (!status) return html`<main class="page">${error && html`<${ErrorMessage} error=${error} />`}</main>`;
  const fitting = fitRequested || isRunning(status.fit);
  const failure = error?.message ?? status.fit?.error ?? status.analysis.error;
  const runningJob = [status.fit, table && status.analysis.seconds > 1 && status.analysis].find(isRunning);
  return html`<main class="workspace">
    <div class="workspace-bar">
      ${runningJob ? html`<${Progress} job=${runningJob} />` : html`<span class="label-count">
        <strong>${formatCount(annotations.labels.size, "label")}</strong> <span class="muted path" title=${status.labels_file}>in ${status.labels_file}</span>
      </span>`}
      <button disabled=${!session.undoStack.length} title="Ctrl+Z" onClick=${() => session.undoEdit()}>Undo</button>
      <button class=${status.has_new_labels && "primary"} disabled=${fitting} title="Fit a new model with these labels"
        onClick=${() => session.startFit()}>${fitting ? "Fitting…" : "Fit again"}</button>
    </div>
    ${failure && html`<${ErrorMessage} error=${{ message: failure }} />`}
    ${status.changes && !fitting && html`<${FitSummary} changes=${status.changes} model=${model} />`}
    ${model.reliability === "low" && !status.changes && html`
      <p class="banner warning">This model's answers on its target are unreliable. Label the <a href=${buildUrl({ view: "review", filter: "suggested" })}>suggested images</a> and fit again.</p>`}
    ${table
      ? html`<${view === "groups" ? GroupList : ImageBrowser} table=${table} annotations=${annotations} session=${session} model=${model} route=${route} />`
      : isRunning(status.analysis) && html`<${Placeholder} title="Predicting the images to review"><${Progress} job=${status.analysis} /><//>`}
    <datalist id="class-names">${classOptions}</datalist>
  </main>`;
}
