// The application shell: sign-in, navigation, the model and index selectors, and dropped or pasted files.
import { requestJson, signIn, tokenRequiredStore } from "./common/api.js";
import { clearNotification, ErrorMessage, Notification, showMessage } from "./common/notifications.js";
import { EMPTY_QUERY, storeUpload } from "./common/query.js";
import { buildUrl, navigate, routeStore } from "./common/router.js";
import { useAsync, useEventListener, useStore } from "./common/state.js";
import { formatCount, html, joinClasses, render, useRef, useState } from "./common/ui.js";
import { RecogniseView } from "./recognise.js";
import { ReviewWorkspace } from "./review/workspace.js";
import { DuplicatesView } from "./search/duplicates.js";
import { SearchView } from "./search/search.js";

const VIEWS = [
  { name: "review", title: "Review", component: ReviewWorkspace, isAvailable: (model) => model?.reviewable },
  { name: "groups", title: "Groups", component: ReviewWorkspace, isAvailable: (model) => model?.reviewable && model.threshold < 1 },
  { name: "recognise", title: "Recognise", component: RecogniseView, isAvailable: (model) => model, acceptsFiles: true },
  { name: "search", title: "Search", component: SearchView, isAvailable: (_, index) => index, acceptsFiles: true, usesIndex: true },
  { name: "duplicates", title: "Duplicates", component: DuplicatesView, isAvailable: (_, index) => index, usesIndex: true },
];

function SignIn() {
  const [error, setError] = useState(null);
  function handleSubmit(event) {
    event.preventDefault();
    const input = event.target.elements.token;
    setError(null);
    signIn(input.value).catch((failure) => (setError(failure), input.select()));
  }
  return html`<form class="sign-in" onSubmit=${handleSubmit}>
    <h1>afield</h1>
    <label>This server needs its token <input name="token" type="password" autocomplete="current-password" required autofocus /></label>
    ${error && html`<${ErrorMessage} error=${error} />`}
    <button class="primary">Open</button>
  </form>`;
}

function Selector({ label, options, value, onSelect }) {
  return html`<select aria-label=${label} value=${value} onChange=${(event) => onSelect(event.target.value)}>
    ${options.map((text, number) => html`<option value=${number}>${text}</option>`)}
  </select>`;
}

/** Call `onFile` with a file that is dropped or pasted anywhere. Returns whether one is being dragged over the page. */
function useFileTransfer(onFile) {
  const [dragging, setDragging] = useState(false);
  useEventListener(document, "paste", ({ clipboardData }) => clipboardData.files.length && onFile(clipboardData.files[0]));
  useEventListener(document, "dragover", (event) => (event.preventDefault(), setDragging(true)));
  useEventListener(document, "dragleave", (event) => event.relatedTarget || setDragging(false));
  useEventListener(document, "drop", (event) => {
    event.preventDefault();
    setDragging(false);
    if (event.dataTransfer.files.length) onFile(event.dataTransfer.files[0]);
    else showMessage("Drop an image file. Links and text cannot be opened.");
  });
  return dragging;
}

function Shell({ contents, route, reloadContents }) {
  const [models, indexes] = [contents.models, contents.indexes].map((entries) => entries.map((entry, number) => ({ ...entry, number })));
  const model = models[route.model] ?? models[models[0]?.latest];
  const index = indexes[route.index] ?? indexes[0];
  const views = VIEWS.filter((view) => view.isAvailable(model, index));
  const view = views.find(({ name }) => name === route.view) ?? views[0];

  function openFile(file) {
    const destination = view.acceptsFiles ? view.name : view.usesIndex ? "search" : "recognise";
    clearNotification();
    navigate({ ...EMPTY_QUERY, view: destination, upload: storeUpload(file) });
  }
  const dragging = useFileTransfer(openFile);

  return html`<div class=${joinClasses("shell", dragging && "dragging")}>
    <header>
      <h1>afield</h1>
      <nav>${views.map(({ name, title }) => html`
        <a href=${buildUrl({ view: name, open: null })} aria-current=${name === view.name && "page"}>${title}</a>`)}
      </nav>
      ${view.usesIndex
        ? html`<${Selector} label="Index" value=${index.number} onSelect=${(number) => navigate({ index: number })}
            options=${indexes.map(({ name, images }) => `${name} · ${formatCount(images, "image")}`)} />`
        : html`<${Selector} label="Model" value=${model.number} onSelect=${(number) => navigate({ model: number, filter: null })}
            options=${models.map(({ name, classes }) => `${name} · ${formatCount(classes.length, "class")}`)} />`}
    </header>
    <${view.component} key=${view.usesIndex ? index.number : model.number} view=${view.name} route=${route}
      model=${model} index=${index} onFile=${openFile} reloadContents=${reloadContents} />
  </div>`;
}

function App() {
  const route = useStore(routeStore), tokenRequired = useStore(tokenRequiredStore);
  const [reloadCount, setReloadCount] = useState(0);
  const reloadContents = () => setReloadCount((count) => count + 1);
  useEventListener(window, "focus", reloadContents);
  // Models and indexes change on disk while the page is open, so each navigation lists them again.
  const load = (signal) => tokenRequired ? null : requestJson("contents", { signal });
  const { data, error } = useAsync(load, [tokenRequired, reloadCount, { ...route, open: null }], "contents");
  const lastContents = useRef(); // the page stays usable while the server restarts
  const contents = (lastContents.current = data ?? lastContents.current);
  if (tokenRequired) return html`<${SignIn} />`;
  if (!contents) return error && html`<${ErrorMessage} error=${error} />`;
  return html`<${Shell} contents=${contents} route=${route} reloadContents=${reloadContents} /><${Notification} />`;
}

render(html`<${App} />`, document.body);
