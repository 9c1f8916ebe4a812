// It runs before the first paint, so that a page never flashes in the other theme.
"use strict";

if (localStorage.conqueueTheme) document.documentElement.dataset.theme = localStorage.conqueueTheme;

addEventListener("click", (event) => {
  if (event.target.id !== "theme") return;
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = localStorage.conqueueTheme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
});
