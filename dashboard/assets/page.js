// Every page works without this file. It adds local times, selection, and a
// refresh that does not reload.
"use strict";

const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const withZone = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" });

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const date = new Date(time.dateTime);
    if (Number.isNaN(date.getTime())) continue;
    time.title = withZone.format(date);
    if (time.hasAttribute("data-local")) time.textContent = localTime.format(date);
  }
}

function showSelection() {
  const all = document.getElementById("select-all");
  if (!all) return;
  const boxes = [...document.querySelectorAll("input[name=id]")];
  const ticked = boxes.filter((box) => box.checked).length;
  all.hidden = false;
  all.checked = ticked === boxes.length;
  all.indeterminate = ticked > 0 && ticked < boxes.length;
  document.getElementById("selected").textContent = `${ticked} selected`;
  for (const button of all.form.querySelectorAll("button")) button.disabled = ticked === 0;
}

document.addEventListener("change", ({ target }) => {
  if (!target.closest("#letters, #pending")) return;
  if (target.id === "select-all") {
    for (const box of document.querySelectorAll("input[name=id]")) box.checked = target.checked;
  }
  const ticked = [...document.querySelectorAll("input[name=id]:checked")].map((box) => box.value);
  history.replaceState({ ticked }, "");
  showSelection();
});

// restoreSelection ticks the same letters after Back or a reload, wherever they stand now.
function restoreSelection() {
  const ticked = history.state?.ticked ?? [];
  for (const box of document.querySelectorAll("input[name=id]")) box.checked = ticked.includes(box.value);
  showSelection();
}

// replace swaps one part of the page, and keeps what the reader has done in it.
function replace(old, fresh) {
  for (const details of old.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
  }
  const selection = getSelection();
  if (old.isEqualNode(fresh) || (!selection.isCollapsed && selection.containsNode(old, true))) return;
  const focusable = "a[href], button, summary, input, select";
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const identity = (element) => element.getAttribute("href") ?? element.textContent;
  old.replaceWith(fresh);
  if (focused) {
    [...fresh.querySelectorAll(focusable)].find((other) => identity(other) === identity(focused))?.focus({ preventScroll: true });
  }
}

async function fetchPage(address) {
  // An address with a user name in it cannot be fetched.
  const { origin, pathname, search } = new URL(address, location.href);
  const response = await fetch(origin + pathname + search, { signal: AbortSignal.timeout(20000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector("main[data-page]")) throw new Error("the answer is not a page of the dashboard");
  return page;
}

// refreshBanners is for a page that stays as it is, apart from the actions under way.
async function refreshBanners() {
  const running = document.getElementById("running");
  const fresh = (await fetchPage(running.dataset.source)).getElementById("running");
  // The fetched links are relative to another address.
  for (const link of fresh.querySelectorAll("a")) link.href = `${running.dataset.source}/${link.getAttribute("href").split("/").pop()}`;
  fresh.dataset.source = running.dataset.source;
  replace(running, fresh);
}

async function refresh() {
  const fresh = await fetchPage(location.href);
  const main = document.querySelector("main");
  const freshMain = fresh.querySelector("main");
  showLocalTimes(fresh);
  document.title = fresh.title;
  if (main.dataset.page !== freshMain.dataset.page) {
    main.replaceWith(freshMain);
  } else {
    main.dataset.refresh = freshMain.dataset.refresh;
    for (const part of main.querySelectorAll("[data-live]")) replace(part, fresh.getElementById(part.id));
  }
  restoreSelection();
}

async function keepFresh() {
  for (;;) {
    const seconds = Number(document.querySelector("main").dataset.refresh);
    if (!seconds && !document.querySelector("#running .banner")) return;
    await new Promise((resolve) => setTimeout(resolve, (seconds || 2) * 1000));
    if (document.hidden) continue;
    document.getElementById("offline").hidden = await (seconds ? refresh() : refreshBanners()).then(() => true, () => false);
  }
}

showLocalTimes(document);
// A time that is typed in is in the zone in which the page shows times.
document.querySelector("input[name=zone]")?.setAttribute("value", localTime.resolvedOptions().timeZone);
addEventListener("pageshow", restoreSelection);
restoreSelection();
keepFresh();
