// Polls page.json and has it drawn.

import { drawHealth, drawSilence } from "./health.js";
import { drawPairs } from "./pairs.js";
import { drawTables } from "./tables.js";
import { drawWork } from "./work.js";

/**
 * @typedef {Record<"first_deletes" | "first_found" | "second_deletes" | "second_found" | "swept_keys", number>} Totals
 * @typedef {Totals & { at: number, lag: number, timed: [seconds: number, keys: number] }} Sample
 * @typedef {{ template: string, deletes?: number, found?: number | null, never_finds?: boolean }} Template
 * @typedef {{ rule: string, table: string, templates: Template[] }} Rule
 * @typedef {{ reason: string, tables: string[], rule_names: string[] }
 *   & Record<"rules" | "running" | "deleted" | "seconds_ago", number>} Sweep
 * @typedef {{ name: string } & Record<"ready" | "building" | "behind", boolean>
 *   & Record<"items" | "bytes" | "false_positive_rate", number>} Filter
 * @typedef {{ release: string, totals: Totals, faults: Record<string, string>, sweeps: Sweep[], filters: Filter[],
 *   queue: Record<"keys" | "bytes" | "kafka_records" | "prepared_xa", number>, tracked_queries?: number,
 *   index?: { ready: boolean, keys: number, problem: string | null } }
 *   & Record<"host" | "reload_problem", string | null>
 *   & Record<"uptime_seconds" | "oldest_hold_seconds" | "refused_keys", number>} Summary
 * @typedef {{ id: string, faults: Record<string, string>, silent_seconds: number }
 *   & Record<"host" | "page", string | null>} OtherLeader
 * @typedef {{ head: string, left_out: number, tail: string }} Excerpt
 * @typedef {{ faults: string[], lag_seconds: number } & Record<"source" | "cache" | "role", string>
 *   & Record<"shown" | "ready" | "has_old_config", boolean>} Pair
 * @typedef {{ name: string, role: "starting" | "standby" | "leader", ready: boolean, awaited: string[],
 *   summary: Summary, other_leader: OtherLeader | null, servers: { part: string, place: string }[], pairs?: Pair[],
 *   history: Sample[], rules: Rule[], hot_keys: { id: string, key: Excerpt, part: Excerpt, times: number }[] }
 *   & Record<"now" | "lag_alert_seconds" | "rule_count" | "found_rule_count", number>} Page
 */

const POLL_MS = 1000;
const PATIENCE_MS = 3000;
const RULES_AT_FIRST = 50;

const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));
let ruleLimit = RULES_AT_FIRST;
/** @type {{ page: Page, at: Date } | undefined} */
let last;
let [polls, timer] = [0, 0];

/** @returns {Promise<Page | undefined>} */
function fetchPage() {
  const query = new URLSearchParams(location.search);
  query.set("search", search.value);
  query.set("rules", `${ruleLimit}`);
  return fetch(`page.json?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((answer) => (answer.ok ? answer.json() : undefined))
    .catch(() => undefined);
}

/** @param {Page | undefined} page */
function draw(page) {
  document.getElementById("work")?.classList.toggle("outdated", !page);
  drawPairs(page ?? last?.page, page !== undefined);
  if (!page) return drawSilence(last);
  last = { page, at: new Date() };
  document.body.dataset.role = page.role;
  for (const drawPart of [drawHealth, drawWork, drawTables]) drawPart(page);
}

/** Asks at once, and takes the place of any poll that is under way. */
async function poll() {
  clearTimeout(timer);
  const number = ++polls;
  const page = await fetchPage();
  if (number !== polls) return;
  timer = setTimeout(poll, POLL_MS);
  draw(page);
}

search.addEventListener("input", () => {
  ruleLimit = RULES_AT_FIRST;
  poll();
});
document.getElementById("more-rules")?.addEventListener("click", () => {
  ruleLimit *= 4;
  poll();
});
// Browsers slow the timers of a hidden tab.
document.addEventListener("visibilitychange", poll);
poll();
