// Every thread that waits for a person, with its decisions at hand.
import { threadApi } from "../api.js";
import { ago, titleOf } from "../format.js";
import { html } from "../preact.js";
import { threadLink } from "../route.js";
import { useLoad } from "../signal.js";
import { Empty, Loading, Problem } from "./parts.js";
import { Pending } from "./pending.js";

export function Inbox({ server, data, error }) {
  let body = error
    ? html`
        <${Problem} error=${error} />
      `
    : html`
        <${Loading} />
      `;
  if (data?.threads.length) {
    body = html`
      <div class="scroll">
        <div class="column inbox">
          ${data.threads.map(
            (thread) => html`
              <${Waiting} key=${thread.id} thread=${thread} server=${server} />
            `,
          )}
          ${
            data.next &&
            html`
              <p class="muted">Older ones appear as these are decided.</p>
            `
          }
        </div>
      </div>
    `;
  } else if (data) {
    body = html`
      <${Empty} icon="inbox" title="Nothing is waiting">
        <p>A run shows up here when it stops at a breakpoint, or calls a tool that needs approval.</p>
      <//>
    `;
  }
  return html`
    <header class="top">
      <div class="heading">
        <h1>Inbox</h1>
        <p>Runs that wait for a decision</p>
      </div>
    </header>
    ${body}
  `;
}

function Waiting({ thread, server }) {
  const api = threadApi(thread.id);
  const { data } = useLoad(() => api.get(""), [thread.length]);
  return html`
    <article>
      <h2>
        <a href=${threadLink(thread.id)}>${titleOf(thread)}</a>
        <span class="muted">${[thread.user, ago(thread.updated)].filter(Boolean).join(" · ")}</span>
      </h2>
      ${data?.pending?.map(
        (pending) => html`
          <${Pending} key=${pending.id} ...${{ pending, api, server }} runnable=${data.runnable} />
        `,
      )}
    </article>
  `;
}
