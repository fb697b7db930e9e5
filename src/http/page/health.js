// The top of the page: this instance's role, what needs attention, and the servers.

import { badge, element, fill, keyed } from "./dom.js";
import { duration, partName } from "./format.js";
import { pairName } from "./pairs.js";
import { currentSample } from "./work.js";

/** @import { Content, Tone } from "./dom.js" */
/** @import { OtherLeader, Page } from "./page.js" */

/** A leader writes to Redis at least once a second. */
const LEADER_SILENCE_SECONDS = 2;

/** @param {Tone} tone @param {string} title @param {Content[]} text */
function notice(tone, title, ...text) {
  return keyed(title, element(`article.card.notice.${tone}`, element("h2", title), element("p", ...text)));
}

/** @param {OtherLeader} leader @param {string | null} ownHost @returns {Content[]} */
function whereFiguresAre({ host, page }, ownHost) {
  if (!page?.startsWith("http://")) return ["For the figures, run ", element("code", "unstale status"), "."];
  const link = element("a", page);
  link.setAttribute("href", page);
  const isOutOfReach = /^http:\/\/(127\.|\[::1\])/.test(page) && host !== ownHost;
  const place = isOutOfReach ? [page, ", which only that machine can open"] : [link];
  return ["The figures are on its page, ", ...place, ", and in ", element("code", "unstale status"), "."];
}

/** @param {Page} page */
function leaderNotices({ other_leader: leader, summary }) {
  if (!leader) return [];
  const name = leader.host ? `${leader.id} on ${leader.host}` : leader.id;
  if (leader.silent_seconds > LEADER_SILENCE_SECONDS) {
    const silence = duration(Math.round(leader.silent_seconds));
    return [notice("wait", "It is not known who leads", `The last leader was ${name}, heard from ${silence} ago.`)];
  }
  return [
    notice("faint", "Another instance leads", `The leader is ${name}. `, ...whereFiguresAre(leader, summary.host)),
    ...Object.entries(leader.faults).map(([part, why]) =>
      notice("bad", `The leader has a fault: ${partName(part)}`, why),
    ),
  ];
}

/** The lag, if it is past the alert level. @param {Page} page */
function alarmingLag(page) {
  const lag = currentSample(page)?.lag ?? 0;
  return lag > page.lag_alert_seconds ? duration(Math.round(lag)) : undefined;
}

/** @param {Page} page */
function notices(page) {
  const { awaited, servers, summary, lag_alert_seconds } = page;
  const [found, lag] = [leaderNotices(page), alarmingLag(page)];
  if (lag) {
    const sweep = summary.sweeps.some(({ running }) => running > 0) ? " A sweep is still running." : "";
    const text = `The lag is ${lag}, and the alert level is ${duration(lag_alert_seconds)}.`;
    found.push(
      notice("bad", "The cache may be stale", `${text} Changes of that time may not have reached it.${sweep}`),
    );
  }
  for (const [part, why] of Object.entries(summary.faults)) {
    if (servers.every((server) => server.part !== part)) found.push(notice("bad", `Fault: ${partName(part)}`, why));
  }
  if (summary.reload_problem) {
    found.push(notice("wait", "The config was not reloaded, so the old one still applies", summary.reload_problem));
  }
  if (summary.index?.problem) found.push(notice("wait", "The key index is not available", summary.index.problem));
  const prepared = awaited.filter((part) => !summary.faults[part]).map(partName);
  if (prepared.length > 0) found.push(notice("wait", "Still being prepared", prepared.join(", ")));
  return found;
}

/** @param {Page} page @param {string} part @returns {[Tone, string]} */
function serverState({ role, summary }, part) {
  if (summary.faults[part]) return ["bad", "fault"];
  if (role === "starting") return ["wait", "waiting"];
  // A standby does not read the binlog, so it knows nothing of MySQL.
  return role === "standby" && part === "mysql" ? ["faint", "not in use"] : ["good", "healthy"];
}

/** @param {Page} page @returns {[Tone, string]} */
function ownState(page) {
  const { role, ready, summary } = page;
  const lag = alarmingLag(page);
  if (!ready) return [lag || Object.keys(summary.faults).length > 0 ? "bad" : "wait", `${role}, not ready`];
  if (lag) return ["bad", `${role}, ${lag} behind`];
  return summary.reload_problem ? ["wait", `${role}, ready with the old config`] : ["good", `${role}, ready`];
}

/** @param {Page} page */
export function drawHealth(page) {
  const { servers, summary } = page;
  const pair = page.pairs?.find(({ shown }) => shown);
  const name = pair ? `${page.name}, ${pairName(pair)}` : page.name;
  const [tone, state] = ownState(page);
  document.title = tone === "good" ? name : `${name}: ${state}`;
  fill("name", name);
  fill("state", badge(tone, state));
  const host = summary.host ? `on ${summary.host}, ` : "";
  fill("about", `${host}release ${summary.release}, up ${duration(summary.uptime_seconds)}`);
  fill("notices", ...notices(page));
  const cards = servers.map(({ part, place }) => {
    const [title, why] = [element("h2", place, badge(...serverState(page, part))), summary.faults[part]];
    return why ? element("article.card.faulty", title, element("p.bad", why)) : element("article.card", title);
  });
  fill("servers", ...cards);
}

/** @param {{ page: Page, at: Date } | undefined} last The last answer, if there has been one. */
export function drawSilence(last) {
  document.title = `${last?.page.name ?? "unstale"}: no answer`;
  fill("state", badge("bad", "no answer"));
  fill("about");
  const age = last && duration(Math.round((Date.now() - last.at.getTime()) / 1000));
  const text = last ? `The figures below are old: from ${last.at.toLocaleTimeString()}, ${age} ago. ` : "";
  fill("notices", notice("bad", "The daemon does not answer", `${text}This page keeps asking.`));
  const servers = last?.page.servers ?? [];
  fill(
    "servers",
    ...servers.map(({ place }) => element("article.card", element("h2", place, badge("faint", "unknown")))),
  );
}
