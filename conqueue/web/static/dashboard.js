// Pages work without this file. It adds live updates, confirmations and the theme switch.
"use strict";

const REFRESH_MS = 2000;
const FOCUSABLE = "a, button, summary, [tabindex]";
const root = document.documentElement;
let pressing = false;
let leaving = false;

if (localStorage.conqueueTheme) root.dataset.theme = localStorage.conqueueTheme;

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", switchTheme);
  if (document.querySelector("main[data-refreshes]")) setTimeout(refresh, REFRESH_MS);
});
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("pointerdown", () => (pressing = true));
for (const name of ["pointerup", "pointercancel"]) addEventListener(name, () => (pressing = false));
addEventListener("submit", submit);
addEventListener("keydown", (event) => {
  const lookUp = document.getElementById("look-up");
  if (event.key === "/" && lookUp && !event.target.matches("input, textarea")) {
    event.preventDefault();
    lookUp.focus();
  }
});

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  root.dataset.theme = localStorage.conqueueTheme = next;
}

async function submit(event) {
  const form = event.target;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return event.preventDefault();
  if (form.method !== "post") return;
  const button = form.querySelector("button");
  leaving = button.disabled = true;
  if (!("staysOnError" in form.dataset)) return;

  // What was typed must outlast a mistake in it.
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form));
  const answer = await load(form.action, { method: "POST", body });
  if (answer.ok) return location.assign(answer.url);
  form.querySelector("output").textContent = answer.problem;
  leaving = button.disabled = false;
}

async function load(url, options = {}) {
  try {
    const headers = { Accept: "text/html", "X-Refresh": "1" };
    const response = await fetch(url, { headers, signal: AbortSignal.timeout(30_000), ...options });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const problem = page.getElementById("problem")?.textContent ?? `The server answered ${response.status}.`;
    return { ok: response.ok, url: response.url, page, problem };
  } catch {
    return { ok: false, problem: "The dashboard's server does not answer." };
  }
}

async function refresh() {
  if (!document.hidden) {
    const answer = await load(location.href);
    if (!leaving) show(answer);
  }
  setTimeout(refresh, REFRESH_MS);
}

function show({ ok, page, problem }) {
  const view = document.querySelector("main").dataset.view;
  const trouble = document.getElementById("trouble");
  trouble.hidden = ok || view === "error";
  trouble.textContent = trouble.hidden ? "" : `${problem} What you see is from before.`;
  root.classList.toggle("stale", !trouble.hidden);
  if (!ok) return;
  if (page.querySelector("main").dataset.view !== view) return location.reload();
  for (const region of document.querySelectorAll("[data-live]")) {
    update(region, page.getElementById(region.id));
  }
}

// Leaves alone what the reader is in the middle of, and keeps the focus on the same thing.
function update(region, fresh) {
  const selection = getSelection();
  if (pressing || (!selection.isCollapsed && region.contains(selection.anchorNode))) return;
  for (const old of region.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${old.id}`)?.toggleAttribute("open", old.open);
  }
  if (region.innerHTML === fresh.innerHTML) return;

  const focused = region.contains(document.activeElement) ? identify(document.activeElement) : null;
  const scrolled = [...region.querySelectorAll("pre")].map((block) => block.scrollTop);
  region.replaceChildren(...fresh.childNodes);
  region.querySelectorAll("pre").forEach((block, index) => (block.scrollTop = scrolled[index] ?? 0));
  // By identity, not by position: Enter must never land on another task's button.
  const same = [...region.querySelectorAll(FOCUSABLE)].find((one) => identify(one) === focused);
  same?.focus({ preventScroll: true });
}

function identify(element) {
  if (element.form) return `${element.form.getAttribute("action")}?${new URLSearchParams(new FormData(element.form))}`;
  return element.href ?? `${element.tagName} ${element.closest("details")?.id ?? element.textContent}`;
}
