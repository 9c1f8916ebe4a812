// Refreshes the page, and keeps whatever the reader is about to press where it is.
import { morph } from "./morph.js";
import { load, say } from "./server.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 30_000;
const main = document.querySelector("main");
let asked = 0;
let shown = 0;
let lead = 0; // room above the content, for when there is no scroll left to take back

export async function keepFresh() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden) await refresh();
  }
}

export async function refresh({ takesNotice = false } = {}) {
  const number = ++asked;
  const answer = await load(location.href, { takesNotice, signal: AbortSignal.timeout(PATIENCE_MS) });
  const notice = answer.page?.querySelector("#notice:not([hidden])");
  if (notice) say("notice", ...notice.childNodes);
  if (number < shown) return; // it was read before an action whose outcome is on the page
  shown = number;
  if (answer.view === main.dataset.view) {
    setTrouble();
    update(answer.page);
  } else if (answer.ok) {
    location.reload(); // the outage is over, or the login has ended
  } else {
    setTrouble(`${answer.problem} What you see is from before.`);
  }
}

function setTrouble(...text) {
  say("trouble", ...text);
  document.documentElement.classList.toggle("stale", text.length > 0);
}

function update(page) {
  const pointedAt = matchMedia("(hover: hover)").matches ? [...main.querySelectorAll(":is(tr, .actions):hover")] : [];
  const used = [...pointedAt, ...main.querySelectorAll(":focus-visible, tbody :checked")];
  const held = new Set(used.map((one) => one.closest("table") ?? one.closest(".actions")).filter(Boolean));
  const top = pointedAt[0]?.getBoundingClientRect().top;
  for (const region of main.querySelectorAll("[data-live]")) morph(region, page.getElementById(region.id), held);
  document.getElementById("held").hidden = !main.querySelector("[data-live] .gone");
  main.dispatchEvent(new Event("updated", { bubbles: true }));
  if (pointedAt[0]?.isConnected) keepAt(pointedAt[0], top);
  else main.style.marginTop = main.style.marginBottom = `${(lead = 0)}px`;
}

// What is above it may have grown or shrunk.
function keepAt(element, top) {
  const shift = () => Math.round(element.getBoundingClientRect().top - top);
  if (!shift()) return;
  const target = scrollY + shift() - lead;
  lead = Math.max(0, -target);
  main.style.marginTop = `${lead}px`;
  main.style.marginBottom = `${Math.max(0, target + innerHeight - main.offsetTop - main.offsetHeight)}px`;
  scrollBy(0, shift());
}
