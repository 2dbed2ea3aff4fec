// Navigation, and the list of threads with its search and filter.
import { get, refused, token } from "../api.js";
import { ago, titleOf } from "../format.js";
import { SHORTCUTS } from "../keys.js";
import { html, useEffect, useState } from "../preact.js";
import { threadLink } from "../route.js";
import { changes, useLoad, useSignal } from "../signal.js";
import { switchTheme } from "../theme.js";
import { Icon } from "./icons.js";
import { Button, Dialog, Status } from "./parts.js";

const STATUSES = ["running", "queued", "paused", "completed", "failed", "cancelled", "crashed", "idle"];
const PAGE = 50;

export function Sidebar({ server, here, waiting }) {
  const [helping, setHelping] = useState(false);
  const link = (page, icon, name, key, extra) => html`
    <a href="#/${page}" data-key=${key} aria-current=${here.page === page ? "page" : undefined}>
      <${Icon} name=${icon} />
      ${name}${
        extra ||
        html`
          <kbd aria-hidden="true">${key}</kbd>
        `
      }
    </a>
  `;
  const badge =
    waiting?.threads.length > 0 &&
    html`
      <span class="badge">${waiting.threads.length}${waiting.next && "+"}</span>
    `;
  const signOut = () => (token.set(null), refused.set(true));
  return html`
    <aside>
      <div class="brand">
        <img src="icon.svg" alt="" />
        Longrein
      </div>
      <nav aria-label="Pages">
        ${server.runners.length > 0 && server.can("run") && link("", "plus", "New thread", "n")}
        ${link("inbox", "inbox", "Inbox", "i", badge)}
        ${server.runners.length > 0 && server.can("report") && link("report", "chart", "Report", "r")}
      </nav>
      <${Threads} open=${here.page === "threads" && here.id} />
      <footer>
        <${Button} kind="quiet" icon="theme" label="Change the theme" shortcut="t" onClick=${switchTheme} />
        <${Button}
          kind="quiet"
          icon="keyboard"
          label="Keyboard shortcuts"
          shortcut="?"
          onClick=${() => setHelping(true)}
        />
        ${
          token.value &&
          html`
            <${Button} kind="quiet" icon="key" label="Forget the token" onClick=${signOut} />
          `
        }
      </footer>
      ${
        helping &&
        html`
          <${Dialog} title="Keyboard shortcuts" onClose=${() => setHelping(false)}>
            <dl class="shortcuts">
              ${SHORTCUTS.map(
                ([keys, what]) => html`
                  <dt>${what}</dt>
                  <dd>
                    ${keys.split(" ").map(
                      (key) => html`
                        <kbd>${key}</kbd>
                      `,
                    )}
                  </dd>
                `,
              )}
            </dl>
          <//>
        `
      }
    </aside>
  `;
}

/** The server may stop a search short of a full page, so this goes on until it has enough. */
async function list(query, most) {
  const threads = [];
  let next;
  do {
    const page = await get("threads", { ...query, after: next, limit: PAGE });
    threads.push(...page.threads);
    next = page.next;
  } while (next && threads.length < most);
  return { threads, next };
}

function Threads({ open }) {
  const [typed, setTyped] = useState("");
  const [{ most, ...query }, ask] = useState({ q: "", status: "", most: PAGE });
  const narrow = (fields) => ask((was) => ({ ...was, most: PAGE, ...fields }));
  useEffect(() => {
    const timer = setTimeout(narrow, 150, { q: typed.trim() });
    return () => clearTimeout(timer);
  }, [typed]);
  const { data, error } = useLoad(() => list(query, most), [query.q, query.status, most, useSignal(changes)], 2000);
  const item = ({ id, title, status, runner, user, updated }) => html`
    <li key=${id}>
      <a href=${threadLink(id)} aria-current=${`${open}/`.startsWith(`${id}/`) ? "page" : undefined}>
        <span class="title">${titleOf({ id, title })}</span>
        <span class="facts">
          <${Status} status=${status} />
          <span class="who">${runner}${user && ` · ${user}`}</span>
          <time>${ago(updated)}</time>
        </span>
      </a>
    </li>
  `;
  return html`
    <div class="filters" role="search">
      <label>
        <${Icon} name="search" />
        <input
          type="search"
          placeholder="Search"
          aria-label="Search threads"
          data-key="/"
          value=${typed}
          onInput=${(event) => setTyped(event.target.value)}
        />
      </label>
      <select aria-label="Filter by status" onChange=${(event) => narrow({ status: event.target.value })}>
        <option value="">All</option>
        ${STATUSES.map(
          (status) => html`
            <option value=${status}>${status[0].toUpperCase()}${status.slice(1)}</option>
          `,
        )}
      </select>
    </div>
    <nav class="threads" aria-label="Threads">
      ${
        error &&
        !error.passing &&
        html`
          <p class="problem">${error.message}</p>
        `
      }
      <ul>
        ${data?.threads.map(item)}
      </ul>
      ${
        data?.threads.length === 0 &&
        html`
          <p class="muted">${query.q || query.status ? "No thread matches." : "No threads yet."}</p>
        `
      }
      ${
        data?.next &&
        html`
          <${Button} kind="quiet" onClick=${() => narrow({ most: most + PAGE })}>Show older<//>
        `
      }
    </nav>
  `;
}
