"use strict";
// Keys for links, buttons and fields that have `data-key`. Every page works without this.
let isLeaving = false; // a second key must not label the same output again while the first is being stored
addEventListener("pageshow", () => (isLeaving = false));
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (isLeaving) event.preventDefault();
  isLeaving = true;
  document.body.setAttribute("aria-busy", "true");
});

// Under an Arabic or a Cyrillic layout, a key goes by its place.
const keyOf = ({ key, code }) => (/^[ -~]$/.test(key) ? key : code.replace(/^(Key|Digit)/, "")).toLowerCase();

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const field = event.target.closest("input:not([type=checkbox]), select, textarea");
  if (field) {
    if (event.key === "Enter" && field.dataset.enter) document.getElementById(field.dataset.enter).click();
    else if (event.key === "Escape" || (event.key === "Enter" && field.name === "note")) field.blur();
    return;
  }
  const target = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === keyOf(event));
  if (!target) return;
  event.preventDefault();
  if (event.repeat || isLeaving) return;
  if (!target.matches("input")) return target.click();
  target.focus();
  if (target.name !== "note") target.select(); // what is typed replaces a grade
  else target.setSelectionRange(target.value.length, target.value.length);
});

// A changed note on a labelled output is stored before a link leads away from it.
addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  const note = document.querySelector("[data-enter=keep-note]");
  if (!link || !note || note.value === note.defaultValue) return;
  event.preventDefault();
  const keep = document.getElementById("keep-note");
  keep.form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "then", value: link.getAttribute("href") }));
  keep.click();
});
document.documentElement.classList.add("has-keys");
