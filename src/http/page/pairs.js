// With several sources or caches, shows the state of each pair as a link to that pair's figures.

/**
 * @typedef {{ source: string, cache: string, role: string, ready: boolean, faults: string[],
 *   lag_seconds: number }} Pair
 */

const POLL_MS = 1000;
const PATIENCE_MS = 3000;
/** A lag below this is only the time between two barriers. */
const NOTABLE_LAG_SECONDS = 3;

const overview = /** @type {HTMLElement} */ (document.getElementById("pairs"));

/** @param {Pair} pair */
function describe({ role, ready, faults, lag_seconds }) {
  const trouble = faults.length > 0 ? `fault in ${faults.join(", ")}` : "not ready";
  const lag = lag_seconds >= NOTABLE_LAG_SECONDS ? `, ${Math.round(lag_seconds)} s behind` : "";
  return `${ready ? role : trouble}${lag}`;
}

/** Links are changed in place, so that they keep the focus. @param {Pair[]} pairs */
function draw(pairs) {
  const asked = new URLSearchParams(location.search);
  const shown = pairs.find(
    ({ source, cache }) => (asked.get("source") ?? source) === source && (asked.get("cache") ?? cache) === cache,
  );
  overview.hidden = pairs.length === 0;
  while (overview.children.length > pairs.length) overview.lastElementChild?.remove();
  pairs.forEach((pair, place) => {
    const link = overview.children[place] ?? overview.appendChild(document.createElement("a"));
    link.setAttribute("href", `?${new URLSearchParams({ source: pair.source, cache: pair.cache })}`);
    link.setAttribute("aria-current", String(pair === shown));
    link.setAttribute("data-ready", String(pair.ready));
    const text = `${pair.source} → ${pair.cache}\n${describe(pair)}`;
    if (link.textContent !== text) link.textContent = text;
  });
}

async function poll() {
  const pairs = await fetch("pairs.json", { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => response.json())
    .catch(() => undefined);
  overview.toggleAttribute("data-outdated", pairs === undefined);
  if (pairs) draw(pairs);
  setTimeout(poll, POLL_MS);
}

poll();
