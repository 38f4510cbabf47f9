// A list of trials follows its search box, if it has one, and is kept as cases just as it stands.
"use strict";

const SEARCH_PAUSE_MS = 300;

const queryOf = (form) => new URLSearchParams(new FormData(form)).toString();

function searchAsTyped(filters) {
  let timer;
  filters.addEventListener("submit", () => clearTimeout(timer));
  filters.elements.q.addEventListener("input", ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      target.defaultValue = target.value;
      history.replaceState(null, "", `?${queryOf(filters)}#trials`);
      refresh();
    }, SEARCH_PAUSE_MS);
  });
}

async function download(form, filters) {
  const status = form.querySelector("[role=status]");
  const say = (text, isProblem) => Object.assign(status, { textContent: text, className: isProblem ? "problem" : "" });
  say("Loading…");
  const address = filters ? `${new URL(form.action).pathname}?${queryOf(filters)}` : form.action;
  const response = await fetch(address, { method: "POST", body: new URLSearchParams(new FormData(form)) }).catch(() => null);
  if (!response?.ok) {
    const page = new DOMParser().parseFromString((await response?.text()) ?? "", "text/html");
    return say(page.querySelector("[data-message]")?.textContent ?? "The server does not answer.", true);
  }
  const file = await response.blob();
  say(response.headers.get("redraft-cases"));
  if (!file.size) return;
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: form.dataset.file });
  link.click();
  URL.revokeObjectURL(link.href);
}

addEventListener("DOMContentLoaded", () => {
  const filters = document.querySelector("[data-filters]");
  const form = document.querySelector("[data-file]");
  if (filters) searchAsTyped(filters);
  form.addEventListener("submit", (event) => (event.preventDefault(), download(form, filters)));
});
