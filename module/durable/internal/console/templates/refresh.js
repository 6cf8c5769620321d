// Replaces the overview's figures every five seconds. Unlike a reload, that keeps the scroll position and the focus.
const toggle = document.getElementById("refresh");
toggle.parentElement.hidden = false;

function inUse(live) {
  const choosing = document.activeElement instanceof HTMLSelectElement;
  return choosing || (!getSelection().isCollapsed && live.contains(getSelection().anchorNode));
}

function replace(live, fresh) {
  const controls = (root) => [...root.querySelectorAll("a, button")];
  const key = (control) => control.id || control.getAttribute("href") + " " + control.className;
  const focused = live.contains(document.activeElement) ? key(document.activeElement) : null;
  const chosen = [...live.querySelectorAll("select")].map((select) => [select.id, select.value]);
  live.replaceWith(fresh);
  controls(fresh).find((control) => key(control) === focused)?.focus({ preventScroll: true });
  for (const [id, value] of chosen) {
    const select = document.getElementById(id);
    if (select) select.value = value;
  }
}

async function refresh() {
  // A relative address would keep a user and a password that were typed into this one, and fetch refuses those.
  const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(10000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("live");
  if (!response.ok || !fresh) throw new Error("no overview");
  const live = document.getElementById("live");
  if (toggle.checked && !inUse(live)) replace(live, fresh);
}

async function keepRefreshing() {
  if (toggle.checked && !document.hidden) {
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepRefreshing, 5000);
}
setTimeout(keepRefreshing, 5000);
