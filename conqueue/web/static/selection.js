// The rows that are ticked, and the buttons that act on them.
import { counted } from "./server.js";

export const CANCEL_WARNING = " Any task that depends on one of them fails.";
const boxes = (state = "") => [...document.querySelectorAll(`[form=selection]:enabled${state}`)];
const appliesTo = (button) => (box) => button.dataset.statuses.split(" ").includes(box.dataset.status);

export function watchSelection() {
  addEventListener("change", ({ target }) => {
    if (target.matches("[data-chooses-all]")) for (const box of boxes()) box.checked = target.checked;
    showSelection();
  });
  addEventListener("updated", showSelection);
  showSelection();
}

// Takes out of `body` the rows that the button does not apply to, and names the others.
export function questionFor(button, body) {
  const chosen = boxes(":checked").filter(appliesTo(button));
  for (const box of boxes(":checked")) if (!chosen.includes(box)) body.delete(box.name);
  const all = (name) => [...new Set(chosen.map((box) => box.dataset[name]).filter(Boolean))];
  const errors = all("error");
  const more = errors.length > 3 ? [`and ${counted(errors.length - 3, "other error")}`] : [];
  const warning = button.dataset.verb === "Cancel" ? CANCEL_WARNING : "";
  const tasks = counted(chosen.length, `${all("status").join(" or ")} task`);
  return [`${button.dataset.verb} ${tasks} in ${all("queue").join(", ")}?${warning}`, ...errors.slice(0, 3), ...more].join("\n");
}

function showSelection() {
  const ticked = boxes(":checked");
  for (const button of document.querySelectorAll("#selection button")) button.disabled = !ticked.some(appliesTo(button));
  for (const all of document.querySelectorAll("[data-chooses-all]")) {
    all.checked = ticked.length > 0 && ticked.length === boxes().length;
    all.indeterminate = ticked.length > 0 && !all.checked;
  }
}
