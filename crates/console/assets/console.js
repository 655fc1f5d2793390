// Pages come whole from the broker. This keeps them live, and adds what only the browser knows: its zone and theme.

const REFRESH_MILLIS = 2000;
// A page that is slow to make is asked for less often.
const REST_FACTOR = 10;

/**
 * @template {Element} T
 * @param {ParentNode} root
 * @param {string} selector
 * @param {new () => T} kind
 * @returns {T[]}
 */
function all(root, selector, kind) {
  return [...root.querySelectorAll(selector)].flatMap((found) => (found instanceof kind ? [found] : []));
}

/**
 * As `2026-01-31T23:59:59.999`, in the browser's zone.
 * @param {Date} date
 */
function local(date) {
  return new Date(date.getTime() - date.getTimezoneOffset() * 60000).toISOString().slice(0, -1);
}

/** @param {ParentNode} root */
function localiseTimes(root) {
  for (const time of all(root, "time", HTMLTimeElement)) {
    const date = new Date(time.dateTime);
    if (!Number.isNaN(date.getTime())) {
      time.title = time.dateTime;
      time.textContent = time.className === "clock" ? local(date).slice(-12, -4) : local(date).replace("T", " ");
    }
  }
}

/**
 * Whether replacing this part would take something from under the user's hands.
 * @param {Element} part
 */
function isInUse(part) {
  const selection = getSelection();
  const isSelected = selection !== null && !selection.isCollapsed && selection.containsNode(part, true);
  return isSelected || part.querySelector(":focus-visible, :active, .plot:hover") !== null;
}

let latestRequest = 0;

async function refresh() {
  const request = ++latestRequest;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) }).catch(() => null);
  const html = await response?.text().catch(() => null);
  if (request !== latestRequest) return;
  for (const mark of all(document, "#stale", HTMLElement)) mark.hidden = Boolean(html && response?.ok);
  const fresh = new DOMParser().parseFromString(html ?? "", "text/html");
  for (const part of all(document, "[data-live]", HTMLElement)) {
    const replacement = fresh.getElementById(part.id);
    if (replacement === null || isInUse(part)) continue;
    const scrolled = all(part, ".scroll", HTMLElement).map((table) => table.scrollLeft);
    localiseTimes(replacement);
    part.replaceWith(replacement);
    for (const table of all(replacement, ".scroll", HTMLElement)) table.scrollLeft = scrolled.shift() ?? 0;
  }
}

async function keepLive() {
  for (let took = 0; ; ) {
    await new Promise((resume) => setTimeout(resume, Math.max(REFRESH_MILLIS, Math.min(took * REST_FACTOR, 15000))));
    const started = performance.now();
    if (!document.hidden) await refresh();
    took = performance.now() - started;
  }
}

/**
 * Shows a chart's figures as they were at `place`, which runs from 0 to 1.
 * @param {HTMLElement} chart
 * @param {number} place
 */
function readChart(chart, place) {
  const from = Number(chart.dataset.from);
  const time = from + place * (Number(chart.dataset.until) - from);
  for (const legend of all(chart, "[data-points]", HTMLElement)) {
    /** @type {[number, string][]} */
    const points = JSON.parse(legend.dataset.points ?? "[]");
    legend.textContent = points.findLast(([at]) => at <= time)?.[1] ?? "–";
  }
  for (const cursor of all(chart, ".cursor", HTMLElement)) {
    cursor.hidden = place === 1;
    cursor.style.left = `${place * 100}%`;
    cursor.dataset.time = local(new Date(time)).slice(-12, -4);
  }
}

/** @param {PointerEvent} event */
function followPointer(event) {
  const plot = event.target instanceof Element ? event.target.closest(".plot") : null;
  if (!plot?.parentElement) return;
  const { left, width } = plot.getBoundingClientRect();
  readChart(plot.parentElement, event.type === "pointerout" ? 1 : (event.clientX - left) / width);
}

/** @param {HTMLFormElement} form */
function prepareForm(form) {
  for (const field of all(form, "[data-millis]", HTMLInputElement)) {
    for (const millis of all(form, `[name=${field.dataset.millis}]`, HTMLInputElement)) {
      const date = new Date(Number(millis.value || Number.NaN));
      if (!Number.isNaN(date.getTime())) field.value = local(date).slice(0, -4);
      // The field has whole seconds, and "until" means through the end of its second.
      const rest = millis.name === "until" ? 999 : 0;
      field.addEventListener("input", () => {
        millis.value = field.value && String(new Date(field.value).getTime() + rest);
      });
    }
  }
  for (const master of all(form, "[data-tick-all]", HTMLInputElement)) {
    master.addEventListener("change", () => {
      for (const box of all(form, "[data-fresh]", HTMLInputElement)) box.checked = master.checked;
    });
  }
  form.addEventListener("submit", (event) => {
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) event.preventDefault();
  });
  if ("instant" in form.dataset) {
    let typing = 0;
    form.addEventListener("input", () => {
      const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
      history.replaceState(null, "", `?${new URLSearchParams(fields)}`);
      clearTimeout(typing);
      typing = setTimeout(refresh, 120);
    });
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

addEventListener("DOMContentLoaded", () => {
  localiseTimes(document);
  all(document, "form", HTMLFormElement).forEach(prepareForm);
  document.getElementById("theme")?.addEventListener("click", switchTheme);
  document.querySelector("[data-back]")?.addEventListener("click", () => history.back());
  if (document.querySelector("main [data-live]")) keepLive();
});
addEventListener("pointermove", followPointer);
addEventListener("pointerout", followPointer);
addEventListener("keydown", (event) => {
  if (event.key === "/" && !document.activeElement?.matches("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("find")?.focus();
  }
});

// Before the first paint, so that the other theme never flashes.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
