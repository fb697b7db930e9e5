// The tables of rules, sweeps, keys and Bloom filters. Text is in the first column, which wraps.

import { badge, element, fill, keyed } from "./dom.js";
import { brief, count, DASH, duration, percent, size, whole } from "./format.js";
import { currentSample } from "./work.js";

/** @import { Content, Tone } from "./dom.js" */
/** @import { Excerpt, Filter, Page } from "./page.js" */

/** @param {Content[]} text @param {Content[]} figures */
function row(text, ...figures) {
  return element("tr", element("td", ...text), ...figures.map((figure) => element("td.number", figure)));
}

/** @param {string[]} titles @param {Node[]} rows @param {string} none */
function table([first = "", ...others], rows, none) {
  if (rows.length === 0) return element("p.empty", none);
  const titles = element("tr", element("th", first), ...others.map((title) => element("th.number", title)));
  return element("table", element("thead", titles), ...rows);
}

/** @param {Page} page */
function drawRules({ role, rules, rule_count, found_rule_count }) {
  /** A standby deletes nothing. @param {number | null | undefined} number */
  const figure = (number) => (role === "standby" || typeof number !== "number" ? DASH : whole(number));
  const groups = rules.map(({ rule, table, templates }) => {
    const title = element("td.faint", `Rule ${rule} · `, element("code", table));
    title.setAttribute("colspan", "3");
    const rows = templates.map(({ template, deletes, found, never_finds }) => {
      const flag = never_finds && role !== "standby" ? [" ", badge("wait", "never finds a key")] : [];
      return row([element("code", template), ...flag], figure(deletes), figure(found));
    });
    return keyed(`${rule} ${table}`, element("tbody", element("tr", title), ...rows));
  });
  const none = rule_count > 0 ? "No rule matches the search." : "The config has no rules.";
  fill("rules", table(["Template", "Deletes", "Found"], groups, none));
  const found = found_rule_count < rule_count ? `${whole(found_rule_count)} of ` : "";
  const shown = rules.length < found_rule_count ? `, ${whole(rules.length)} shown` : "";
  fill("rules-note", `${found}${count(rule_count, "rule")}${shown}`);
  document.getElementById("more-rules")?.toggleAttribute("hidden", !shown);
}

/** @param {Page} page */
function drawSweeps({ summary }) {
  const rows = summary.sweeps.map(({ reason, tables, rules, rule_names, running, deleted, seconds_ago }) => {
    const about = [...(rules > tables.length ? [count(rules, "rule")] : []), ...rule_names.map((name) => `“${name}”`)];
    const more = about.length > 0 ? ` (${about.join(", ")})` : "";
    const text = [element("p", reason), element("p.faint", element("code", tables.join(", ")), more)];
    const when = running > 0 ? badge("wait", "running") : `${duration(seconds_ago)} ago`;
    return keyed(`${reason} ${tables}`, element("tbody", row(text, whole(deleted), when)));
  });
  fill("sweeps", table(["Cause and tables", "Keys removed", "When"], rows, "Nothing has been swept."));
}

/** @param {Excerpt} excerpt */
function keyText({ head, left_out, tail }) {
  return element(
    "code",
    head,
    ...(left_out > 0 ? [element("span.cut", `… ${count(left_out, "byte")} left out …`), tail] : []),
  );
}

/** @param {Page} page */
function drawKeys(page) {
  const rows = (currentSample(page) ? page.hot_keys : []).map(({ id, key, part, times }) => {
    const text = [keyText(key), ...(part.head ? [element("span.faint", " › ", keyText(part))] : [])];
    return keyed(id, element("tbody", row(text, whole(times))));
  });
  const none = currentSample(page) ? "No key has been deleted lately." : "This instance is not deleting keys now.";
  fill("keys", table(["Key", "Times"], rows, none));
}

/** @param {Page} page @param {Filter} filter @returns {[Tone, string]} */
function filterState(page, { ready, building, behind }) {
  if (!currentSample(page)) return ["faint", "unknown"];
  if (behind) return ["bad", "only answers “maybe”"];
  if (ready) return ["good", building ? "rebuilding" : "ready"];
  return building ? ["wait", "being built"] : ["bad", "not ready"];
}

/** @param {Page} page */
function drawFilters(page) {
  const rows = page.summary.filters.map((filter) => {
    const { name, items, bytes, false_positive_rate: rate } = filter;
    const [tone, state] = filterState(page, filter);
    const figures = [brief(items), size(bytes), rate < 1e-5 ? "< 0.001%" : percent(rate)];
    const shown = figures.map((figure) => (tone === "good" ? figure : DASH));
    return keyed(name, element("tbody", row([element("code", name), " ", badge(tone, state)], ...shown)));
  });
  const none = currentSample(page) ? "The config has no Bloom filters." : "This instance is not keeping filters now.";
  fill("filters", table(["Filter", "Items", "Size", "False positives"], rows, none));
}

/** @param {Page} page */
export function drawTables(page) {
  for (const draw of [drawRules, drawSweeps, drawKeys, drawFilters]) draw(page);
}
