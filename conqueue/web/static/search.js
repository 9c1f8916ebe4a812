// Goes on with a search, part by part, until it has looked everywhere or is stopped. It remembers
// the id and the stamp of each match, so an action on all reaches none that has come or changed since.
import { markGone } from "./morph.js";
import { CANCEL_WARNING } from "./selection.js";
import { counted, load, say } from "./server.js";

const MAX_ROWS = 200;
const MAX_CHUNK = 1000;
const CHUNK_CHARACTERS = 50_000; // well within the limit on a request's body
const DONE = { Retry: "Retried", "Run now": "Queued", Cancel: "Cancelled", Delete: "Deleted" };
const part = (name) => document.getElementById(`search-${name}`);
const section = document.getElementById("search");
const matches = new Map(); // by id: its queue, status and stamp
const actedOn = new Set();
let lookedAt = 0;
let next = null;
let busy = null; // "searching" or "acting"
let isStopped = false;

export function goOnSearching() {
  take(section);
  part("stop").addEventListener("click", () => (isStopped = true));
  part("next")?.addEventListener("click", (event) => {
    event.preventDefault();
    search();
  });
  for (const button of section.querySelectorAll("[data-for-matches]")) button.addEventListener("click", () => act(button));
  addEventListener("updated", show);
  search();
}

async function search() {
  [busy, isStopped] = ["searching", false];
  say("refusal");
  while (next && !isStopped) {
    show();
    const answer = await load(rows().length < MAX_ROWS ? next : `${next}&most=0`);
    if (answer.view === "login") return location.reload();
    if (answer.view === "search") take(answer.page.getElementById("search"));
    else {
      say("refusal", answer.problem);
      break;
    }
  }
  busy = null;
  show();
}

function take(fresh) {
  if (fresh !== section) {
    const unlisted = [...fresh.querySelectorAll("tbody tr")].filter((row) => !matches.has(row.dataset.key));
    section.querySelector("tbody").append(...unlisted);
  }
  for (const [queue, status, pairs] of JSON.parse(fresh.dataset.matches)) {
    for (const [id, stamp] of pairs) matches.set(id, { queue, status, stamp });
  }
  lookedAt += Number(fresh.dataset.lookedAt);
  next = fresh.querySelector("#search-next")?.getAttribute("href");
}

function show() {
  const isWhole = !next && section.dataset.isFirst === "true";
  const found = `${matches.size.toLocaleString("en")} found`;
  if (busy !== "acting") {
    part("state").textContent = isWhole
      ? `${found}, among all ${counted(lookedAt)}.`
      : `${busy ? "Searching" : "Stopped before it had looked everywhere"}: ${found} so far, among ${counted(lookedAt)}.`;
    showProgress(lookedAt, Number(section.dataset.total));
  }
  part("stop").hidden = part("progress").hidden = !busy;
  if (part("next")) part("next").hidden = Boolean(busy) || !next;
  part("none").hidden = !isWhole || matches.size > 0;
  part("rest").hidden = Boolean(busy) || matches.size <= rows().length;
  part("actions").hidden = section.querySelector("table").hidden = !matches.size;
  for (const row of section.querySelectorAll("tr.gone")) actedOn.add(row.dataset.key);
  for (const button of section.querySelectorAll("[data-for-matches]")) {
    const count = busy ? 0 : chosenBy(button).length;
    button.hidden = !count;
    button.textContent = `${button.dataset.verb} all ${count.toLocaleString("en")}`;
  }
}

// Finished tasks are not in the total, so past it the bar only shows that something goes on.
function showProgress(done, total) {
  if (done < total) Object.assign(part("progress"), { max: total, value: done });
  else part("progress").removeAttribute("value");
}

async function act(button) {
  const chosen = chosenBy(button);
  const all = (name) => [...new Set(chosen.map(([, match]) => match[name]))];
  const noun = `${all("status").join(" or ")} task`;
  const what = (count) => `${counted(count, noun)} in ${all("queue").join(", ")} that matched ${section.dataset.about}`;
  const warning = button.dataset.verb === "Cancel" ? CANCEL_WARNING : "";
  if (!confirm(`${button.dataset.verb} ${what(chosen.length)}?${warning}`)) return;
  [busy, isStopped] = ["acting", false];
  say("refusal");
  let [sent, changed, unsure] = [0, 0, 0];
  for (const ids of inChunks(chosen.map(([id]) => id))) {
    part("state").textContent = `${DONE[button.dataset.verb]} ${changed.toLocaleString("en")} of ${counted(chosen.length)}.`;
    showProgress(sent, chosen.length);
    show();
    if (isStopped) break;
    const { count, problem, isUnsure } = await post(button.dataset.forMatches, ids);
    if (problem) {
      say("refusal", problem);
      unsure = isUnsure ? ids.length : 0;
      break;
    }
    [sent, changed] = [sent + ids.length, changed + count];
    for (const id of ids) actedOn.add(id);
  }
  rows().filter((row) => actedOn.has(row.dataset.key)).forEach(markGone);
  const left = sent > changed ? ` Left ${counted(sent - changed)} that had moved on.` : "";
  const doubt = unsure ? ` Up to ${unsure.toLocaleString("en")} more may have been done.` : "";
  const rest = chosen.length - sent - unsure;
  const unsent = rest ? ` It stopped before the other ${counted(rest)}.` : "";
  say("notice", `${DONE[button.dataset.verb]} ${what(changed)}.${left}${doubt}${unsent}`);
  busy = null;
  section.dispatchEvent(new Event("updated", { bubbles: true }));
}

async function post(address, ids) {
  try {
    const headers = { "Content-Type": "application/json" };
    const body = JSON.stringify(Object.fromEntries(ids.map((id) => [`task ${id}`, matches.get(id).stamp])));
    const response = await fetch(address, { method: "POST", headers, body });
    const answer = await response.json();
    if (response.status === 401) return { problem: "Your login has ended. Reload the page to log in again." };
    return { count: answer.tasks, problem: answer.error, isUnsure: response.status >= 500 };
  } catch {
    return { problem: "The dashboard's server does not answer.", isUnsure: true };
  }
}

function* inChunks(ids) {
  const longest = ids.reduce((most, id) => Math.max(most, id.length), 1);
  const size = Math.min(MAX_CHUNK, Math.ceil(CHUNK_CHARACTERS / longest));
  for (let start = 0; start < ids.length; start += size) yield ids.slice(start, start + size);
}

function chosenBy(button) {
  const statuses = button.dataset.statuses.split(" ");
  return [...matches].filter(([id, { status }]) => statuses.includes(status) && !actedOn.has(id));
}

function rows() {
  return [...section.querySelectorAll("tbody tr")];
}
