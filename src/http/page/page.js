// Polls page.json and draws it. Text from the daemon only ever becomes text nodes.

/**
 * @typedef {Record<"first_deletes" | "first_found" | "second_deletes" | "second_found" | "swept_keys", number>} Totals
 * @typedef {Totals & { at: number, lag: number, timed: [seconds: number, keys: number] }} Sample
 * @typedef {{ template: string, deletes: number, found: number | null, never_finds: boolean }} Template
 * @typedef {{ rule: string, table: string, templates: Template[] }} Rule
 * @typedef {{ causes: string[], tables: string[] }
 *   & Record<"rules" | "passes" | "running" | "deleted" | "seconds_ago", number>} Sweep
 * @typedef {{ name: string, ready: boolean, building: boolean }
 *   & Record<"items" | "bytes" | "false_positive_rate", number>} Filter
 * @typedef {{ release: string, totals: Totals, faults: Record<string, string>, sweeps: Sweep[], filters: Filter[],
 *   queue: Record<"keys" | "bytes" | "kafka_records" | "prepared_xa", number> }
 *   & Record<"uptime_seconds" | "oldest_hold_seconds" | "refused_keys", number>} Summary
 * @typedef {{ name: string, role: "starting" | "standby" | "leader", ready: boolean, summary: Summary,
 *   servers: { part: string, place: string }[], history: Sample[], rule_count: number, rules: Rule[],
 *   hot_keys: { key: string, part: string, times: number }[] }} Page
 * @typedef {Node | string} Content
 * @typedef {(now: Sample, before: Sample) => number} Reading NaN where there is nothing to measure.
 */

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2 }).format;

/** @param {number} seconds */
function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${brief(seconds * 1000)} ms`;
  if (seconds < 120) return `${brief(seconds)} s`;
  if (seconds < 7200) return `${whole(seconds / 60)} min`;
  return seconds < 172800 ? `${whole(seconds / 3600)} h` : `${whole(seconds / 86400)} days`;
}

/** @param {number} bytes */
function size(bytes) {
  return bytes < 2 ** 20 ? `${whole(bytes / 1024)} KiB` : `${whole(bytes / 2 ** 20)} MiB`;
}

/** @param {string} name A tag, and its classes behind dots. @param {Content[]} content */
function element(name, ...content) {
  const [tag = "", ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...content);
  return node;
}

/** @param {string} tag @param {Record<string, string>} attributes @param {Node[]} content */
function shape(tag, attributes, ...content) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...content);
  return node;
}

/** Leaves alone what is selected, so that a key can be copied. @param {string} id @param {Content[]} content */
function fill(id, ...content) {
  const [node, selection] = [document.getElementById(id), getSelection()];
  if (!node || (selection?.type === "Range" && selection.containsNode(node, true))) return;
  const fresh = /** @type {HTMLElement} */ (node.cloneNode());
  fresh.append(...content);
  if (!fresh.isEqualNode(node)) node.replaceChildren(...fresh.childNodes);
}

/** @param {"good" | "wait" | "bad"} tone @param {string} text */
function badge(tone, text) {
  return element(`span.badge.${tone}`, text);
}

/** @param {string[]} texts @param {string[]} numbers The columns' titles. @param {Content[][]} rows @param {string} none */
function table(texts, numbers, rows, none) {
  /** @param {string} tag @param {Content[]} cells */
  const row = (tag, cells) =>
    element("tr", ...cells.map((cell, column) => element(column < texts.length ? tag : `${tag}.number`, cell)));
  if (rows.length === 0) return element("p.empty", none);
  return element("table", row("th", [...texts, ...numbers]), ...rows.map((cells) => row("td", cells)));
}

/** @param {string[]} texts */
function lines(texts) {
  return element("span.lines", ...texts.map((text) => element("code", text)));
}

/**
 * The figure above the chart is the latest of the first series.
 * @param {string} title @param {Sample[]} history @param {(value: number) => string} format
 * @param {Record<string, Reading>} readings
 */
function chart(title, history, format, readings) {
  const end = history.at(-1)?.at ?? 0;
  const span = Math.max(30, end - (history[1]?.at ?? end));
  const series = Object.values(readings).map((read) =>
    history
      .slice(1)
      .map((now, index) => ({ x: 100 - ((end - now.at) / span) * 100, value: read(now, history[index] ?? now) }))
      .filter(({ value }) => Number.isFinite(value)),
  );
  const most = Math.max(0, ...series.flat().map(({ value }) => value)) || 1;
  const unit = 10 ** Math.floor(Math.log10(most));
  const top = Math.ceil(most / unit) * unit;
  const curves = series.map((points, index) => {
    const [first, last] = [points[0], points.at(-1)];
    if (!first || !last) return shape("g", {});
    const line = `M${points.map(({ x, value }) => `${x} ${100 - (value / top) * 100}`).join("L")}h0`;
    const area = index === 0 ? [shape("path", { class: "area", d: `${line}V100H${first.x}Z` })] : [];
    return shape("g", { class: `series-${index}` }, ...area, shape("path", { class: "curve", d: line }));
  });
  const names = Object.keys(readings).map((name, index) => element(`span.series-${index}`, `● ${name}`));
  const latest = series[0]?.at(-1);
  return element(
    "article.card",
    element("h2", title, element("small.legend", ...(names.length > 1 ? names : []))),
    element("p.value", latest ? format(latest.value) : "–"),
    element("p.axis", format(top)),
    shape(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
      shape("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
      ...curves.reverse(),
    ),
    element("p.axis", element("span", `${duration(Math.round(span))} ago`), element("span", "now")),
  );
}

/** @param {keyof Totals} total @returns {Reading} */
function rate(total) {
  return (now, before) => (now[total] - before[total]) / (now.at - before.at);
}

/** @param {Page} page */
function drawHealth({ name, role, ready, servers, summary }) {
  const { faults } = summary;
  const tone = ready ? "good" : Object.keys(faults).length > 0 ? "bad" : "wait";
  document.title = ready ? name : `${name}: not ready`;
  fill("name", name);
  fill("state", badge(tone, `${role}, ${ready ? "ready" : "not ready"}`));
  fill("about", `release ${summary.release}, up ${duration(summary.uptime_seconds)}`);
  const others = Object.keys(faults).filter((part) => servers.every((server) => server.part !== part));
  const cards = [...servers, ...others.map((part) => ({ part, place: `The ${part}` }))].map(({ part, place }) => {
    const why = faults[part];
    if (why) return element("article.card.faulty", element("h2", place, badge("bad", "fault")), element("p.bad", why));
    // A standby does not tail, so it knows nothing of MySQL.
    const isKnown = role === "leader" || (role === "standby" && part !== "mysql");
    const state = isKnown ? badge("good", "healthy") : badge("wait", role === "standby" ? "not in use" : "waiting");
    return element("article.card", element("h2", place, state));
  });
  fill("servers", ...cards);
}

/** @param {Page} page */
function drawWork({ history, summary }) {
  const { queue, totals } = summary;
  fill(
    "charts",
    chart("Lag", history, duration, { lag: (now) => now.lag }),
    chart("Deletes a second", history, brief, {
      first: rate("first_deletes"),
      found: rate("first_found"),
      swept: rate("swept_keys"),
    }),
    chart("Commit to delete, mean", history, duration, {
      mean: (now, before) => (now.timed[0] - before.timed[0]) / (now.timed[1] - before.timed[1]),
    }),
  );
  const figures = Object.entries({
    "Keys in the queue": `${whole(queue.keys)} · ${size(queue.bytes)}`,
    "Records in Kafka": whole(queue.kafka_records),
    "Refused keys": whole(summary.refused_keys),
    "Prepared XA": whole(queue.prepared_xa),
    "Oldest hold": duration(summary.oldest_hold_seconds),
    "Second deletes that hit": `${brief(totals.second_found)} of ${brief(totals.second_deletes)}`,
  });
  fill("figures", ...figures.map(([name, value]) => element("div", element("dt", name), element("dd", value))));
}

/** @param {Page} page */
function drawTables({ rules, rule_count, hot_keys, summary }) {
  const ruleRows = rules.flatMap(({ rule, table, templates }) =>
    templates.map(({ template, deletes, found, never_finds }, place) => [
      element("span.faint", place === 0 ? rule : ""),
      element("code", place === 0 ? table : ""),
      element("span", element("code", template), ...(never_finds ? [" ", badge("wait", "never finds a key")] : [])),
      whole(deletes),
      found === null ? "–" : whole(found),
    ]),
  );
  fill("rules-note", rules.length < rule_count ? `${rules.length} of ${whole(rule_count)}` : "");
  fill("rules", table(["#", "Table", "Template"], ["Deletes", "Found"], ruleRows, "The config has no rules."));

  const keyRows = hot_keys.map(({ key, part, times }) => [
    element("code", key, element("span.faint", part && ` › ${part}`)),
    whole(times),
  ]);
  fill("keys", table(["Key"], ["Times"], keyRows, "No key has been invalidated lately."));

  const sweepRows = summary.sweeps.map(({ causes, tables, rules, passes, running, deleted, seconds_ago }) => [
    causes.join(", ").replaceAll("_", " "),
    lines(rules > tables.length ? [...tables, `${whole(rules)} rules in all`] : tables),
    whole(passes),
    whole(deleted),
    running > 0 ? badge("wait", "running") : `${duration(seconds_ago)} ago`,
  ]);
  fill("sweeps", table(["Cause", "Tables"], ["Passes", "Removed", "Last"], sweepRows, "Nothing has been swept."));

  const filterRows = summary.filters.map(({ name, ready, building, items, bytes, false_positive_rate }) => [
    element("code", name),
    ready
      ? badge("good", building ? "rebuilding" : "ready")
      : badge(building ? "wait" : "bad", building ? "building" : "not ready"),
    brief(items),
    size(bytes),
    false_positive_rate < 1e-5 ? "< 0.001%" : percent(false_positive_rate),
  ]);
  const figures = ["Items", "Size", "False positives"];
  fill("filters", table(["Filter", "State"], figures, filterRows, "This copy keeps no filters."));
}

async function poll() {
  /** @type {Page | undefined} */
  const page = await fetch(`page.json${location.search}`, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((answer) => answer.json())
    .catch(() => undefined);
  setTimeout(poll, POLL_MS);
  document.getElementById("main")?.classList.toggle("outdated", !page);
  if (page) {
    for (const draw of [drawHealth, drawWork, drawTables]) draw(page);
  } else {
    document.title = "unstale: no answer";
    fill("state", badge("bad", "the daemon does not answer"));
  }
}

poll();
