"use strict";
// Filters the cases. Which case meets which option is in the page, and the choice is in its address.
const section = document.getElementById("cases");
if (section) {
  const STEP = 20;
  const [box, status, more] = ["input", ".matches", ".more"].map((part) => section.querySelector(part));
  const menus = [...section.querySelectorAll("select")];
  const controls = [...menus, box];
  const quotes = new RegExp(`[${box.dataset.quotes}]`, "gu");
  // By way of capitals, a sharp s is SS.
  const plain = (text) =>
    text.replace(quotes, "").normalize("NFKD").replace(/[\p{Mn}\u0640]/gu, "").toLowerCase().toUpperCase();
  const rows = [...section.querySelectorAll(".case")].map((row) => ({ row, meets: row.dataset.meets.split(" ") }));
  const textOf = (row) => [...row.querySelectorAll(".id, .whole :is(pre, code, b, dt), .is-factor")];
  const figure = (number) => number.toLocaleString("en");
  let limit = STEP;

  const draw = (target) => {
    const options = menus.map((menu) => menu.selectedOptions[0].dataset);
    const meeting = (option) => rows.filter(({ meets }) => !option.number || meets.includes(option.number));
    const terms = plain(box.value).split(/\s+/).filter(Boolean);
    const has = (each, term) => (each.text ??= plain(textOf(each.row).map((part) => part.textContent).join("\n"))).includes(term);
    const sets = options.map((option) => new Set(meeting(option)));
    const found = rows.filter((each) => sets.every((set) => set.has(each)) && terms.every((term) => has(each, term)));
    limit = Math.max(limit, found.findIndex(({ row }) => row === target) + 1);
    const shown = new Set(found.slice(0, limit));
    for (const each of rows) {
      each.row.hidden = !found.includes(each);
      each.row.classList.toggle("later", !shown.has(each));
    }
    const cases = (number) => `${figure(number)} case${number === 1 ? "" : "s"}`;
    const chosen = options.filter((option) => option.number);
    const isWhole = options.some((option, at) => sets[at].size === Number(option.total));
    const total = chosen.length < 2 && !terms.length && Number((chosen[0] ?? options[0]).total);
    if (isWhole) status.textContent = cases(found.length);
    else if (total) status.textContent = `${cases(total)}, with ${figure(found.length)} on this page`;
    else status.textContent = `${cases(found.length)} on this page. More may be among those left out.`;
    more.hidden = found.length <= limit;
    more.textContent = `Show more (${figure(found.length - limit)} to go)`;
    return found;
  };

  const follow = () => {
    const [place, query] = location.hash.slice(1).split("?");
    const target = place.startsWith("cases/") && (document.getElementById(place) ?? document.querySelector(":target"));
    const row = target && target.closest(".case");
    const isList = place === "cases" && query !== undefined;
    if (isList || row?.hidden) {
      const asked = new URLSearchParams(query);
      for (const control of controls) control.value = asked.get(control.name) ?? "";
      for (const menu of menus) menu.selectedIndex = Math.max(menu.selectedIndex, 0);
      limit = STEP;
    }
    draw(row);
    if (row) {
      row.open = true;
      row.firstChild.focus({ preventScroll: true });
      row.scrollIntoView();
    } else if (isList || target === null) {
      const isUnknown = [...new URLSearchParams(query)].some(([key, value]) => !controls.some((each) => each.name === key && each.value === value));
      if (target === null) status.textContent = "The case in this address is not on this page.";
      if (isUnknown) status.prepend("This run does not have all the filters in this address. ");
      menus[0].focus({ preventScroll: true });
      section.scrollIntoView();
    }
  };

  section.querySelector(".filters").addEventListener("input", () => {
    const query = new URLSearchParams(controls.filter(({ value }) => value).map(({ name, value }) => [name, value]));
    limit = STEP;
    draw();
    history.replaceState(null, "", `#cases?${query}`);
  });
  more.addEventListener("click", () => {
    const next = limit;
    limit += 5 * STEP;
    draw()[next].row.firstChild.focus();
  });
  addEventListener("hashchange", follow);
  // A link to the address that the page has already changes no hash.
  addEventListener("click", ({ target }) => target.closest("a")?.href === location.href && setTimeout(follow));
  section.querySelector(".filters").hidden = false;
  follow();
}
