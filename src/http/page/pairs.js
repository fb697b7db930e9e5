// With several sources or caches, shows the state of each pair as a link to that pair's figures.

import { element, fill, keyed } from "./dom.js";
import { duration, partName } from "./format.js";

/** @import { Tone } from "./dom.js" */
/** @import { Page, Pair } from "./page.js" */

/** @param {Pair} pair */
export function pairName({ source, cache }) {
  return `${source} → ${cache}`;
}

/** @param {Pair} pair @param {number} lagAlert @returns {[Tone, string]} */
function state({ role, ready, faults, lag_seconds, has_old_config }, lagAlert) {
  if (faults.length > 0) return ["bad", `fault: ${faults.map(partName).join(", ")}`];
  if (lag_seconds > lagAlert) return ["bad", `${duration(Math.round(lag_seconds))} behind`];
  if (!ready) return ["wait", `${role}, not ready`];
  return has_old_config ? ["wait", `${role}, old config`] : ["good", role];
}

/** @param {Page | undefined} page The last answer. @param {boolean} isCurrent */
export function drawPairs(page, isCurrent) {
  const { pairs = [], lag_alert_seconds = 0 } = page ?? {};
  const links = pairs.map((pair) => {
    const [tone, text] = isCurrent ? state(pair, lag_alert_seconds) : ["faint", "unknown"];
    const link = element("a", element("span", pairName(pair)), element(`span.${tone}`, text));
    link.setAttribute("href", `?${new URLSearchParams({ source: pair.source, cache: pair.cache })}`);
    link.setAttribute("aria-current", String(pair.shown));
    return keyed(pairName(pair), link);
  });
  fill("pairs", ...links);
}
