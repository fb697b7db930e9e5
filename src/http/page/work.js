// The charts of the last five minutes, and the figures below them.

import { element, fill, shape } from "./dom.js";
import { brief, count, DASH, duration, size, whole } from "./format.js";

/** @import { Page, Sample, Totals } from "./page.js" */

/**
 * @typedef {(now: Sample, before: Sample) => number} Reading NaN where there is nothing to measure.
 * @typedef {{ age: number, value: number }} Point
 */

/** Samples come once a second. One that is older than this no longer stands for the present. */
const CURRENT_SECONDS = 3;

/** The latest sample, unless this instance has stopped taking them. @param {Page} page */
export function currentSample({ history, now }) {
  const latest = history.at(-1);
  return latest && now - latest.at <= CURRENT_SECONDS ? latest : undefined;
}

/** Splits a series where nothing was measured, so that no line is drawn across the gap. @param {Point[]} points */
function unbrokenRuns(points) {
  /** @type {Point[][]} */
  const runs = [];
  for (const point of points) {
    const before = runs.at(-1)?.at(-1);
    if (!before || before.age - point.age > CURRENT_SECONDS) runs.push([]);
    runs.at(-1)?.push(point);
  }
  return runs;
}

/** @param {Point | undefined} latest @param {(value: number) => string} format @param {number} alertLevel */
function headline(latest, format, alertLevel) {
  if (!latest) return element("p.value", DASH);
  if (latest.age > CURRENT_SECONDS) {
    return element(
      "p.value",
      DASH,
      element("small", ` was ${format(latest.value)}, ${duration(Math.round(latest.age))} ago`),
    );
  }
  return element(latest.value > alertLevel ? "p.value.bad" : "p.value", format(latest.value));
}

/**
 * The figure above the chart is the latest of the first series.
 * @param {string} title @param {Page} page @param {(value: number) => string} format
 * @param {Record<string, Reading>} readings
 */
function chart(title, { history, now }, format, readings, alertLevel = Infinity) {
  const span = Math.max(30, now - (history[1]?.at ?? now));
  const series = Object.values(readings).map((read) =>
    history
      .slice(1)
      .map((sample, index) => ({ age: now - sample.at, value: read(sample, history[index] ?? sample) }))
      .filter(({ value }) => Number.isFinite(value)),
  );
  const most = Math.max(0, ...series.flat().map(({ value }) => value)) || 1;
  const unit = 10 ** Math.floor(Math.log10(most));
  const top = Math.ceil(most / unit) * unit;
  const x = (age = 0) => 100 - (age / span) * 100;
  /** @param {Point[]} run */
  const line = (run) => `M${run.map(({ age, value }) => `${x(age)} ${100 - (value / top) * 100}`).join("L")}h0`;
  const curves = series.map(unbrokenRuns).map((runs, index) => {
    const area = index === 0 ? runs.map((run) => `${line(run)}V100H${x(run[0]?.age)}Z`) : [];
    return shape(
      "g",
      { class: `series-${index}` },
      shape("path", { class: "area", d: area.join("") }),
      shape("path", { class: "curve", d: runs.map(line).join("") }),
    );
  });
  const names = Object.keys(readings).map((name, index) => element(`span.series-${index}`, `● ${name}`));
  return element(
    "article.card",
    element("h2", title, element("small.legend", ...(names.length > 1 ? names : []))),
    headline(series[0]?.at(-1), format, alertLevel),
    element("p.axis", format(top)),
    shape(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
      shape("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
      ...curves.reverse(),
    ),
    element("p.axis", element("span", `${duration(Math.round(span))} ago`), element("span", "latest")),
  );
}

/** @param {keyof Totals} total @returns {Reading} */
function rate(total) {
  return (now, before) => (now[total] - before[total]) / (now.at - before.at);
}

/** @type {Reading} */
function meanLatency(now, before) {
  return (now.timed[0] - before.timed[0]) / (now.timed[1] - before.timed[1]);
}

/** Those of features that are not in use are left out. @param {Page} page */
function figures({ servers, summary }) {
  const { queue, totals, index, tracked_queries, oldest_hold_seconds } = summary;
  return Object.entries({
    "Keys awaiting a second delete": `${whole(queue.keys)} · ${size(queue.bytes)}`,
    "Records waiting in Kafka": servers.some(({ part }) => part === "kafka") && whole(queue.kafka_records),
    "Oldest unfinished change": oldest_hold_seconds > 0 ? `${duration(oldest_hold_seconds)} old` : "none",
    "Deletes that Redis refuses": whole(summary.refused_keys),
    "Second deletes that found a key": `${brief(totals.second_found)} of ${brief(totals.second_deletes)}`,
    "XA transactions left prepared": queue.prepared_xa > 0 && whole(queue.prepared_xa),
    "Key index": index && (index.ready ? count(index.keys, "key") : index.problem ? "not available" : "being built"),
    "Queries of tracked reads": tracked_queries !== undefined && whole(tracked_queries),
  }).flatMap(([name, value]) => (value ? [{ name, value }] : []));
}

/** @param {Page} page */
export function drawWork(page) {
  const deletes = { all: rate("first_deletes"), "found a key": rate("first_found"), swept: rate("swept_keys") };
  fill(
    "charts",
    chart("Lag behind MySQL", page, duration, { lag: ({ lag }) => lag }, page.lag_alert_seconds),
    chart("Deletes a second", page, brief, deletes),
    chart("Mean time from commit to delete", page, duration, { mean: meanLatency }),
  );
  const isCurrent = currentSample(page);
  fill(
    "figures",
    ...figures(page).map(({ name, value }) =>
      element("div", element("dt", name), element("dd", isCurrent ? value : DASH)),
    ),
  );
}
