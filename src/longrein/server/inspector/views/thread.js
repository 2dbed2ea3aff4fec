// One thread: its heading, its tabs, and the dock from which the user acts on it.
import { plural, titleOf } from "../format.js";
import { LiveThread } from "../live.js";
import { html, useEffect, useLayoutEffect, useMemo, useState } from "../preact.js";
import { go, threadLink } from "../route.js";
import { useSignal } from "../signal.js";
import { Breakpoints } from "./breakpoints.js";
import { Composer, startRun } from "./composer.js";
import { Graph } from "./graph.js";
import { Icon } from "./icons.js";
import { Journal } from "./journal.js";
import { Button, Dialog, Empty, Loading, Problem, Spent, Status, tell, useAction } from "./parts.js";
import { Pending } from "./pending.js";
import { Transcript } from "./transcript.js";
import { Waterfall } from "./waterfall.js";
import { ModelView } from "./window.js";

const TABS = {
  transcript: ["Transcript", Transcript],
  waterfall: ["Waterfall", Waterfall],
  model: ["Model view", ModelView],
  journal: ["Journal", Journal],
  team: ["Team", Graph],
};

export function Thread({ server, id, tab, at }) {
  const live = useMemo(() => new LiveThread(id), [id]);
  useLayoutEffect(() => live.follow(), [live]);
  useSignal(live.version);
  const [act] = useAction();
  const { info, error } = live;
  useEffect(() => void (info && (document.title = `${titleOf(info)} · Longrein`)), [info]);

  if (error?.status === 404) {
    return html`
      <${Empty} icon="search" title="No such thread">
        <p>The thread ${id} was deleted, or is in another store.</p>
      <//>
    `;
  }
  if (error && !(info && error.passing))
    return html`
      <${Problem} error=${error} />
    `;
  if (!info)
    return html`
      <${Loading} />
    `;

  const forkAt = async (at) => {
    go(threadLink((await live.api.post("fork", { at })).thread));
    tell("Forked. The original is unchanged.");
  };
  const fork = server.can("fork") && !info.parent && ((at) => act(() => forkAt(at)));
  const offered = { model: server.can("debug"), team: Boolean(live.root.plan) };
  const tabs = Object.keys(TABS).filter((name) => offered[name] ?? true);
  const current = tabs.includes(tab) ? tab : "transcript";
  return html`
    <${Heading} ...${{ server, live, fork }} />
    <nav class="tabs" aria-label="Views">
      ${tabs.map(
        (name, index) => html`
          <a href=${threadLink(id, name)} data-key=${index + 1} aria-current=${name === current ? "page" : undefined}>
            ${TABS[name][0]}
          </a>
        `,
      )}
    </nav>
    <${TABS[current][1]} ...${{ server, live, at, fork }} />
    <${Dock} ...${{ server, live }} />
  `;
}

function Heading({ server, live, fork }) {
  const { id, info } = live;
  const [deleting, setDeleting] = useState(false);
  const [act, busy] = useAction();
  const runner = !info.parent && server.runners.find(({ name }) => name === info.runner);
  const remove = () =>
    act(() =>
      live.api
        .delete()
        .then(() => go("#/"))
        .finally(() => setDeleting(false)),
    );
  return html`
    <header class="top">
      <div class="heading">
        <h1>${info.parent ? info.runner : titleOf(info)}</h1>
        <p>
          <${Status} status=${live.status} />
          ${
            info.parent
              ? html`
                  <a href=${threadLink(info.parent)}>
                    <${Icon} name="back" />
                    Parent thread
                  </a>
                `
              : html`
                  <span>${info.runner}</span>
                `
          }
          ${
            info.user &&
            html`
              <span>${info.user}</span>
            `
          }
          <${Spent} spent=${live.spent()} />
          <span class="wide">${plural(live.root.length, "entry", "entries")}</span>
          <code class="wide id">${id}</code>
        </p>
      </div>
      ${
        runner &&
        server.can("debug") &&
        html`
          <${Breakpoints} runner=${runner} thread=${id} />
        `
      }
      ${
        fork &&
        html`
          <${Button} kind="quiet shrinks" icon="fork" label="Fork" onClick=${() => fork()}>Fork<//>
        `
      }
      ${
        !info.parent &&
        server.can("delete") &&
        html`
          <${Button} kind="quiet" icon="trash" label="Delete thread" onClick=${() => setDeleting(true)} />
        `
      }
      ${
        deleting &&
        html`
          <${Dialog} title="Delete this thread?" onClose=${() => setDeleting(false)}>
            <p class="muted">
              Its run is cancelled, and its journal and those of its sub-agents are gone for good. Forks stay.
            </p>
            <div class="actions">
              <${Button} onClick=${() => setDeleting(false)}>Keep<//>
              <${Button} kind="danger" disabled=${busy} onClick=${remove}>Delete<//>
            </div>
          <//>
        `
      }
    </header>
  `;
}

function Dock({ server, live }) {
  const { id, info, status, api, pending } = live;
  const [act, busy] = useAction();
  const runs = info.runnable && !info.parent && server.can("run");
  const unfinished = ["running", "queued", "paused", "crashed"].includes(status);
  const steer = async (message) => {
    const { running } = await api.post("steer", { message });
    tell(running ? "The model will see this at its next step." : "Kept for when the run goes on.");
  };
  const send = (prompt, key) => startRun({ thread: id, prompt }, key);
  const cancel = () => act(() => api.post("cancel", { reason: "from the inspector" }));
  const buttons = html`
    ${
      runs &&
      ["cancelled", "failed", "crashed", "idle"].includes(status) &&
      html`
        <${Button} icon="play" disabled=${busy} onClick=${() => act(() => api.post("resume", {}))}>Resume<//>
      `
    }
    ${
      unfinished &&
      server.can("cancel") &&
      html`
        <${Button} icon="stop" disabled=${busy} onClick=${cancel}>Cancel<//>
      `
    }
  `;
  const mode = unfinished
    ? server.can("steer") && { verb: "Steer", placeholder: "Steer this run", onSend: steer }
    : runs && { verb: "Send", placeholder: `Message ${info.runner}`, onSend: send };
  const why = info.parent
    ? "This thread works for its parent, and goes on from there."
    : info.runnable
      ? "You can read this thread, but not run it."
      : `The code of ${info.runner} is not served here, so this thread cannot run.`;
  return html`
    <div class="dock">
      <div class="column">
        <div class="holds">
          ${
            !info.parent &&
            pending.map(
              (pending, index) => html`
                <${Pending}
                  key=${pending.id}
                  ...${{ pending, api, server }}
                  runnable=${info.runnable}
                  shortcuts=${index === 0}
                />
              `,
            )
          }
        </div>
        ${
          mode
            ? html`
                <${Composer} draft=${id} ...${mode}>${buttons}<//>
              `
            : html`
                <div class="actions">
                  <p class="muted lead">${why}</p>
                  ${buttons}
                </div>
              `
        }
      </div>
    </div>
  `;
}
