// Keeps a page current: fetches it again, and changes only what differs.

const SHORTEST_PAUSE_MS = 1000;
const LONGEST_IDLE_PAUSE_MS = 5000;
const REST_PER_WORK = 10; // so that a slow page, or a busy World, is asked less often
const PATIENCE_MS = 60000;

const main = document.querySelector("main");
const pulse = document.getElementById("pulse");
const clock = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit",
  hourCycle: "h23",
});

function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const year = moment.getFullYear();
    time.title = time.textContent;
    time.textContent = (year === new Date().getFullYear() ? "" : `${year} `) + clock.format(moment);
  }
}

const keyOf = (node) => node.getAttribute?.("id") ?? node.getAttribute?.("data-key") ?? null;

const holdsTyping = (node) =>
  [...(node.querySelectorAll?.("input:not([type]), textarea") ?? [])].some((field) => field.value);

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// What stays is never moved, since a node that moves loses its focus and its scroll position.
function morphChildren(old, fresh) {
  const kindOf = (node) => `${node.nodeName} ${keyOf(node)}`;
  const spare = new Map();
  for (const node of old.childNodes) {
    if (node.nodeType === Node.TEXT_NODE) continue;
    if (!spare.has(kindOf(node))) spare.set(kindOf(node), []);
    spare.get(kindOf(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);
  const gone = new Set([...spare.values()].flat());
  for (const node of gone) if (!holdsTyping(node)) node.remove();

  let next = old.firstChild;
  const dropText = () => {
    while (next && (next.nodeType === Node.TEXT_NODE || gone.has(next))) {
      const passed = next;
      next = next.nextSibling;
      if (!gone.has(passed)) passed.remove();
    }
  };
  for (let [kept, node] of pairs) {
    if (kept) dropText();
    else if (node.nodeType === Node.TEXT_NODE && next?.nodeType === Node.TEXT_NODE) kept = next;
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node);
  }
  dropText();
}

function say(state) {
  if (!pulse || pulse.textContent === state) return;
  pulse.textContent = state;
  pulse.dataset.state = state;
}

const selecting = () => !getSelection().isCollapsed && getSelection().containsNode(main, true);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function follow() {
  let pause = SHORTEST_PAUSE_MS;
  let last = null;
  say("live");
  while (main.hasAttribute("data-live")) {
    await sleep(pause);
    if (document.hidden || selecting()) {
      say("paused");
      pause = SHORTEST_PAUSE_MS;
      continue;
    }
    const began = performance.now();
    let reply, text;
    try {
      // A page that shows only a problem has no values to keep.
      const headers = main.querySelector("[role=alert]") ? {} : { "X-Refresh": "1" };
      reply = await fetch(location.href, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
      text = await reply.text();
    } catch {
      reply = null;
    }
    if (reply?.status === 401) return say("signed out");
    if (reply?.status === 404) return say("gone");
    if (!reply?.ok) {
      say("offline");
      pause = LONGEST_IDLE_PAUSE_MS;
      continue;
    }
    pause = text === last ? Math.min(pause * 1.5, LONGEST_IDLE_PAUSE_MS) : SHORTEST_PAUSE_MS;
    pause = Math.max(pause, REST_PER_WORK * (performance.now() - began));
    if (selecting()) continue;
    say("live");
    if (text === last) continue;
    last = text;
    const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
    localise(fresh);
    morph(main, fresh);
  }
  say("");
}

// After a double click, the reply to the second would say that the first has done it already.
let submittedAt = -Infinity;
addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - submittedAt < 5000) event.preventDefault();
  else submittedAt = event.timeStamp;
});
addEventListener("pageshow", () => (submittedAt = -Infinity));

// A notice is for the action that led here, and not for a reload or a copied link.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}

localise(main);
if (main.hasAttribute("data-live")) follow();
