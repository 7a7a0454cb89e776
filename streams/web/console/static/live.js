// Keeps an open page current. It fetches its own address, and patches in what differs.
const PAUSE_MS = 15_000; // at least, between two refreshes
const PATIENCE_MS = 10_000; // at least, before the service is said to be out of reach
const REST = 30; // a slow page pauses this many times as long as it took, which bounds what it costs a worker

let latest = performance.now(); // how long the page last took to load
let took = latest; // the shorter of the last two, so that one slow answer delays nothing
let timer;

function plan() {
  timer = setTimeout(refresh, Math.max(PAUSE_MS, REST * took));
}

async function refresh() {
  if ("refreshing" in document.body.dataset || document.hidden) return;
  document.body.dataset.refreshing = "";
  clearTimeout(timer);
  const began = performance.now();
  const patience = setTimeout(say, Math.max(PATIENCE_MS, 3 * took), "out-of-reach");
  const address = new URL(location);
  address.searchParams.set("as", "refresh");
  try {
    const answer = await fetch(address, { redirect: "manual" });
    if (answer.ok) {
      show(await answer.text());
      [took, latest] = [Math.min(latest, performance.now() - began), performance.now() - began];
    }
    // The only redirect of a refresh is to the sign-in.
    say(answer.ok ? null : answer.type === "opaqueredirect" ? "signed-out" : "out-of-reach");
  } catch {
    say("out-of-reach");
  }
  clearTimeout(patience);
  delete document.body.dataset.refreshing;
  plan();
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  localize(fresh);
  for (const part of document.querySelectorAll("#main, .as-of")) {
    patch(part, fresh.getElementById(part.id));
  }
}

function say(trouble) {
  document.body.classList.toggle("stale", trouble !== null);
  for (const banner of document.querySelectorAll(".banner")) banner.hidden = banner.id !== trouble;
}

// An element that is still there is kept, and with it its focus, its ticks and its text.
// One that has gone but holds somebody's input is only marked.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const spare = [...old.children];
  const pairs = [...fresh.childNodes].map((node) => {
    const at = spare.findIndex((one) => nameOf(one) === nameOf(node));
    return [at < 0 ? null : spare.splice(at, 1)[0], node];
  });
  for (const node of [...old.childNodes]) {
    if (spare.includes(node) && holdsInput(node)) node.dataset.gone = "";
    else if (spare.includes(node) || node.nodeType !== Node.ELEMENT_NODE) node.remove();
  }
  let last = null;
  for (const [kept, node] of pairs) {
    const isInPlace = kept && (!last || last.compareDocumentPosition(kept) & Node.DOCUMENT_POSITION_FOLLOWING);
    if (!isInPlace) old.insertBefore(kept ?? node, last ? last.nextSibling : old.firstChild);
    if (kept) patch(kept, node);
    last = kept ?? node;
  }
}

function nameOf(node) {
  return `${node.nodeName} ${node.dataset?.key ?? (node.getAttribute?.("id") || node.getAttribute?.("class"))}`;
}

function holdsInput(element) {
  const fields = [...element.querySelectorAll("input, textarea")];
  return fields.some((field) => field.checked || field.value !== field.defaultValue && field.type !== "checkbox");
}

document.body.style.setProperty("--gone", JSON.stringify(document.body.dataset.goneLabel));
document.addEventListener("visibilitychange", refresh);
addEventListener("online", refresh);
plan();
