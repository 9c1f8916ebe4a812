// Asks the server for a page, and shows what it says in the banners.
import { localize } from "./times.js";

const NOTICE_MS = 20_000;
let noticeTimer;

// The server gives a notice once, so only a request that will show it may take it.
export async function load(url, { takesNotice = false, ...options } = {}) {
  const headers = { Accept: "text/html", ...(takesNotice ? {} : { "X-Refresh": "1" }) };
  let response, text;
  try {
    response = await fetch(url, { headers, ...options });
    text = await response.text();
  } catch {
    return { ok: false, problem: "The dashboard's server does not answer." };
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  localize(page);
  return {
    ok: response.ok,
    status: response.status,
    url: response.url,
    page,
    view: page.querySelector("main")?.dataset.view,
    problem: page.getElementById("problem")?.textContent ?? `The server answered ${response.status}.`,
  };
}

// Each banner is fixed to the window, so it is in view and moves nothing. With no content it hides.
export function say(banner, ...content) {
  const element = document.getElementById(banner);
  element.hidden = !content.length;
  if (content[0] !== element.textContent) element.replaceChildren(...content);
  if (banner !== "notice") return;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (element.hidden = true), NOTICE_MS);
}

export function counted(count, noun = "task") {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

noticeTimer = setTimeout(() => say("notice"), NOTICE_MS);
addEventListener("keydown", (event) => event.key === "Escape" && ["notice", "refusal"].forEach((one) => say(one)));
addEventListener("click", (event) => event.target.matches("#notice, #refusal") && getSelection().isCollapsed && say(event.target.id));
