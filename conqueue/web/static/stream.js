// Shows a task's events as they come. A hidden tab lets go, as a browser has few connections to spare.
const MAX_LINES = 500;
// As in lib/text.py.
const PASSWORD = /(:\/\/[^/\s:@"]*:)[^/\s"]+@/g;
const CONTROL = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
let source = null;
let offset = 0;

export function followStream() {
  addEventListener("updated", connect);
  addEventListener("visibilitychange", connect);
  connect();
}

function connect() {
  const list = document.getElementById("stream");
  if (!list || document.hidden) return source?.close();
  // Closed, it may have more: a failed task can be retried, and a server restarted.
  if (source && source.readyState !== EventSource.CLOSED) return;
  if (!list.children.length) offset = 0;
  source = new EventSource(`${list.dataset.source}?after=${offset}`);
  source.addEventListener("attempt", ({ data }) => append(list, `Attempt ${data}`, "dim"));
  source.addEventListener("missed", ({ data }) => append(list, `${data} earlier events are no longer kept.`, "dim"));
  source.addEventListener("message", ({ data, lastEventId }) => {
    offset = lastEventId;
    append(list, data.startsWith('"') ? JSON.parse(data) : data);
  });
}

function append(list, text, className = "") {
  const isAtEnd = list.scrollTop + list.clientHeight >= list.scrollHeight - 4;
  list.append(Object.assign(document.createElement("li"), { textContent: printable(text).slice(0, 20_000), className }));
  if (list.children.length > MAX_LINES) list.firstChild.remove();
  if (isAtEnd) list.scrollTop = list.scrollHeight;
}

function printable(text) {
  return text.replace(PASSWORD, "$1***@").replace(CONTROL, (one) => `\\u${one.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
