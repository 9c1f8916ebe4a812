// Sends the forms under /do/ without leaving the page, so that the scroll stays, and so does what
// was typed if it is refused.
import { refresh } from "./live.js";
import { markGone } from "./morph.js";
import { questionFor } from "./selection.js";
import { load, say } from "./server.js";

export function takeOverForms() {
  addEventListener("submit", (event) => {
    const form = event.target;
    if (!form.querySelector("[name=once]")) return;
    event.preventDefault();
    if (form.hasAttribute("data-sending")) return;
    // No refresh can come between these two, so the question names exactly what is sent.
    const body = new URLSearchParams(new FormData(form));
    const question = form.matches("#selection") ? questionFor(event.submitter, body) : form.getAttribute("data-confirm");
    const address = event.submitter?.getAttribute("formaction") ?? form.getAttribute("action");
    if (!question || confirm(question)) send(form, address, body);
  });
}

async function send(form, address, body) {
  form.toggleAttribute("data-sending", true);
  say("refusal");
  say("notice");
  const answer = await load(address, { method: "POST", body });
  // Until it is known to be done or refused, it keeps its `once`, and another press is a repeat.
  const isUnsure = !answer.ok && !(answer.status < 500);
  form.toggleAttribute("data-unsure", isUnsure);
  if (answer.ok && answer.url !== location.href.split("#")[0]) return location.assign(answer.url);
  if (!isUnsure) form.querySelector("[name=once]").value = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const output = form.querySelector("output");
  if (output) output.textContent = answer.ok ? "" : answer.problem;
  else if (!answer.ok) say("refusal", answer.problem);
  if (answer.ok) {
    form.reset();
    for (const row of document.querySelectorAll("#search tbody tr")) {
      if (body.has(`task ${row.dataset.key}`)) markGone(row);
    }
    await refresh({ takesNotice: true });
  }
  form.removeAttribute("data-sending");
}
