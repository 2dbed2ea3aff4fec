// A model's Markdown as DOM. Its HTML shows as text, and an image becomes a link, so nothing is fetched or run.
import purify from "./vendor/dompurify/purify.js";
import { Marked } from "./vendor/marked/marked.js";

const escaped = (text) => text.replace(/[&<>"]/g, (mark) => `&#${mark.charCodeAt(0)};`);

// Each opening mark searches the rest of its paragraph for a partner, so a model that is stuck repeating one could
// freeze the page for minutes. Once a text has used up its searches, its other marks stay text.
const SEARCHES = 2_000_000;
let left;
const metered = (marks) => (rest) => (marks.includes(rest[0]) && (left -= rest.length) < 0 ? undefined : false);

const WORKING = /^(https?:\/\/|mailto:)/i;

const marked = new Marked({
  breaks: true,
  // A rule that returns false leaves the work to marked's own, and one that returns nothing does not match.
  tokenizer: {
    html() {},
    tag() {},
    emStrong: metered("*_"),
    del: metered("~"),
    codespan: metered("`"),
    link: metered("!["),
    reflink: metered("!["),
  },
  renderer: {
    image: ({ href, text, raw }) =>
      WORKING.test(href) ? `<a href="${escaped(href)}">[image: ${escaped(text || href)}]</a>` : escaped(raw),
    // Any other link, such as a file's path, stays as it was written, so that no part of the reply is lost.
    link: ({ href, raw }) => (WORKING.test(href) ? false : escaped(raw)),
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["href", "start", "align"],
  ADD_URI_SAFE_ATTR: ["start", "align"],
  ALLOWED_URI_REGEXP: WORKING,
  RETURN_DOM_FRAGMENT: true,
};

export function markdown(text) {
  let source;
  left = SEARCHES;
  try {
    source = marked.parse(text);
  } catch {
    source = `<pre>${escaped(text)}</pre>`; // nested deeper than the stack
  }
  const fragment = purify.sanitize(source, ALLOWED);
  for (const link of fragment.querySelectorAll("a[href]")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
    // The model chooses a link's words, and they may be another address.
    const [place, said] = [link.host || link.pathname, link.textContent.replace(/^https?:\/\//i, "")];
    if (said.split(/[/?#]/)[0] !== place) link.dataset.place = place;
  }
  return fragment;
}
