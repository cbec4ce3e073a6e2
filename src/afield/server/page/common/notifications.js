// One message at a time, fixed to the viewport so that it is visible at every width and scroll position.
import { createStore, useStore } from "./state.js";
import { html, useEffect, useLayoutEffect, useRef } from "./ui.js";

const MESSAGE_DURATION_MS = 5000;
const notificationStore = createStore(null);

export const showMessage = (text) => notificationStore.set({ text });
export const showError = (error) => notificationStore.set({ text: error.message, isError: true });
export const clearNotification = () => notificationStore.set(null);

export function Notification() {
  const notification = useStore(notificationStore);
  useEffect(() => {
    if (!notification || notification.isError) return;
    const timer = setTimeout(clearNotification, MESSAGE_DURATION_MS);
    return () => clearTimeout(timer);
  }, [notification]);
  const element = useRef();
  useLayoutEffect(() => void element.current?.showPopover(), [notification]); // the top layer is above the modal viewer
  if (!notification) return null;
  return html`<div class="notification" ref=${element} popover="manual" role=${notification.isError ? "alert" : "status"}>
    <span>${notification.text}</span>
    <button class="icon" aria-label="Dismiss" onClick=${clearNotification}>×</button>
  </div>`;
}

export function ErrorMessage({ error }) {
  const element = useRef();
  useLayoutEffect(() => void element.current.scrollIntoView({ block: "nearest" }), [error.message]);
  return html`<p class="banner error" role="alert" ref=${element}>${error.message}</p>`;
}
