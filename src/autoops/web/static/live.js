// Refreshes the page periodically, and shows an alarm banner when a refresh fails.

const REFRESH_INTERVAL_MS = 5000;
const REQUEST_TIMEOUT_MS = 10000;
const FOCUSABLE = "a[href], summary, [tabindex]";

const banner = document.getElementById("disconnected");
const getLiveElements = (page) => [...page.querySelectorAll("[data-live]")];
const servedHtmlById = new Map(getLiveElements(document).map((element) => [element.id, element.outerHTML]));
let lastResponseAt = new Date();
let timer;

// Returns whether `element` has selected text or a chart cursor. Alarms are always replaced.
function isInUse(element) {
  if (element.closest(".alarms")) return false;
  const selection = getSelection();
  const selected = !selection.isCollapsed && selection.containsNode(element, true);
  return selected || element.querySelector(".cursor[visibility=visible]");
}

// Replaces an element, preserving focus, scroll positions and open <details>.
function replaceElement(current, updated) {
  const findAll = (element, selector) => [...element.querySelectorAll(selector)];
  const focusedIndex = findAll(current, FOCUSABLE).indexOf(document.activeElement);
  const scrollOffsets = findAll(current, ".scroll").map((box) => box.scrollLeft);
  const openStates = findAll(current, "details").map((details) => details.open);
  servedHtmlById.set(updated.id, updated.outerHTML);
  findAll(updated, "details").forEach((details, n) => (details.open = openStates[n]));
  current.replaceWith(updated);
  findAll(updated, ".scroll").forEach((box, n) => (box.scrollLeft = scrollOffsets[n]));
  findAll(updated, FOCUSABLE)[focusedIndex]?.focus({ preventScroll: true });
}

async function fetchPage() {
  let response, text;
  try {
    response = await fetch(location.href, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    text = await response.text();
  } catch {
    throw new Error("The server does not respond");
  }
  const page = new DOMParser().parseFromString(text, "text/html");
  if (response.ok) return page;
  if (response.status === 401) throw new Error("The login has expired; reload the page");
  throw new Error(page.getElementById("cause")?.textContent ?? `HTTP ${response.status}`);
}

async function refresh() {
  try {
    const page = await fetchPage();
    for (const updated of getLiveElements(page)) {
      const current = document.getElementById(updated.id);
      if (current && servedHtmlById.get(updated.id) !== updated.outerHTML && !isInUse(current)) replaceElement(current, updated);
    }
    document.title = page.title;
    banner.hidden = true;
    lastResponseAt = new Date();
  } catch (error) {
    const since = lastResponseAt.toLocaleString();
    banner.lastElementChild.textContent = `${error.message}. The data shown is from ${since}.`;
    banner.hidden = false;
    document.title = "NO CONTACT · autoops";
  }
  scheduleRefresh();
}

// A hidden tab shows only its title, so one refresh a minute is enough.
function scheduleRefresh() {
  clearTimeout(timer);
  timer = setTimeout(refresh, document.hidden ? 12 * REFRESH_INTERVAL_MS : REFRESH_INTERVAL_MS);
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
scheduleRefresh();
