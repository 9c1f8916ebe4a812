// Pages work without scripts. These add live updates, confirmations, local times and long searches.
import { takeOverForms } from "./forms.js";
import { keepFresh } from "./live.js";
import { goOnSearching } from "./search.js";
import { watchSelection } from "./selection.js";
import { followStream } from "./stream.js";
import { localize } from "./times.js";

localize(document);
takeOverForms();
watchSelection();
followStream();
if (document.querySelector("main[data-refreshes]")) keepFresh();
if (document.getElementById("search")) goOnSearching();

addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("keydown", (event) => {
  const lookUp = document.getElementById("look-up");
  if (event.key === "/" && lookUp && !event.target.matches("input:not([type=checkbox]), textarea, select")) {
    event.preventDefault();
    lookUp.focus();
  }
});
