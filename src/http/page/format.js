// Numbers as people read them.

/** Stands where a figure does not apply, or is not known. */
export const DASH = "–";

export const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
export const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2 }).format;

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${brief(seconds * 1000)} ms`;
  if (seconds < 120) return `${brief(seconds)} s`;
  if (seconds < 7200) return `${whole(seconds / 60)} min`;
  return seconds < 172800 ? `${whole(seconds / 3600)} h` : `${whole(seconds / 86400)} days`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${whole(bytes / 1024)} KiB` : `${whole(bytes / 2 ** 20)} MiB`;
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @type {Record<string, string>} */
const PARTS = {
  mysql: "MySQL",
  redis: "Redis",
  kafka: "Kafka",
  deletes: "Deletes",
  rules: "Rules",
  filters: "Bloom filters",
  readers: "Tracked reads",
};

/** @param {string} part As the daemon names it. */
export function partName(part) {
  return PARTS[part] ?? part;
}
