// Numbers, times and JSON as people read them.
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const whole = new Intl.NumberFormat("en");
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

export const count = (n) => (n < 10_000 ? whole : compact).format(n);
export const plural = (n, noun, nouns = `${noun}s`) => `${count(n)} ${n === 1 ? noun : nouns}`;
export const dollars = (usd) => `$${usd.toFixed(usd && usd < 1 ? 4 : 2)}`;
export const time = (at) => (at ? clock.format(at * 1000) : "");
/** A fork has its source's title, and its pending calls too, which nobody should approve twice unawares. */
export const titleOf = ({ id, title }) => `${id.startsWith("fork_") ? "Fork: " : ""}${title || id}`;
export const words = (name) => name.replaceAll("_", " ");

export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

export function ago(at) {
  const minutes = Math.floor((Date.now() / 1000 - at) / 60);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h` : day.format(at * 1000);
}

/** Parses JSON so that numbers keep their digits when it is written again, as a 64-bit id must. */
export const exactly = (text) =>
  JSON.parse(text, (_, value, read) => (typeof value === "number" ? JSON.rawJSON(read.source) : value));

/** Marks that reorder text or cannot be seen, as JSON's escapes. Joiners stay: scripts and emoji need them. */
export const visible = (text = "") =>
  text.replace(/(?![\u200c\u200d])\p{Cf}/gu, (mark) =>
    mark.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  );

/** An object or array, indented. It is null for other text, and in a browser that would round numbers. */
export function indented(text) {
  try {
    return /^\s*[[{]/.test(text) ? JSON.stringify(exactly(text), null, 2) : null;
  } catch {
    return null;
  }
}

/** Arguments and results, which a person must be able to read as the tool does. */
export const pretty = (text) => visible(indented(text) ?? text);

/** The start of some Markdown, for a one-line preview. */
export const gist = (text = "") => text.slice(0, 200).replace(/\*\*|`|^#+ /gm, "");

const parts = (message) => [message.content ?? ""].flat();
export const textOf = (message) =>
  parts(message)
    .filter((part) => typeof part === "string")
    .join("\n");
export const imagesOf = (message) => parts(message).filter((part) => part.url);
