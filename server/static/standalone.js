// In an exported file, the counts and the search box filter the trials without a server.
"use strict";

const trials = [...document.querySelectorAll(".trial")];
const search = document.querySelector("input[type=search]");
const chip = document.querySelector(".chip");
let filter = "";

function show() {
  const words = search.value.toLowerCase();
  for (const trial of trials) {
    const fits = !filter || trial.dataset.filters.split(" ").includes(filter);
    trial.hidden = !(fits && (!words || trial.textContent.toLowerCase().includes(words)));
  }
  chip.hidden = !filter;
  chip.textContent = `${filter.replaceAll("=", ": ").replaceAll("&", ", ")} ✕`;
}

search.addEventListener("input", show);
addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="?"]');
  if (!link) return;
  event.preventDefault();
  filter = link.search.slice(1);
  show();
  document.getElementById("trials").scrollIntoView();
});
