// What a paused run waits on, and the user's decision.
import { exactly, pretty, visible, words } from "../format.js";
import { html, useState } from "../preact.js";
import { Icon } from "./icons.js";
import { Button, useAction } from "./parts.js";

/** By the second half of a double click, another call may be under the pointer. */
const isRepeat = (event) => event.detail > 1;
const focused = (element) => element?.focus();

/** Edits and answers that were not sent. Every card leaves the page while the run acts on a decision on one of them. */
const drafts = new Map();

/** `shortcuts` is for the one card that the keyboard acts on. */
export function Pending({ pending, api, server, runnable, shortcuts }) {
  const { id, point, call, text = "", path = [] } = pending;
  const [approval, question] = [point === "approval", point === "interrupt"];
  const isCall = approval || point === "before_tool";
  const original = isCall ? pretty(call.arguments ?? "{}") : question ? pretty(text) : text;
  const place = `${api.thread} ${id}`;
  const [draft, showDraft] = useState(drafts.get(place) ?? { edit: null, json: false });
  const { edit, json } = draft;
  const change = (part) => showDraft(drafts.set(place, { ...draft, ...part }).get(place));
  const setEdit = (edit) => change({ edit });
  const [reason, setReason] = useState(null);
  const [problem, setProblem] = useState("");
  const [act, busy] = useAction((error) => setProblem(error.message));
  const edited = edit !== null && edit !== original;
  const resume = (body) => {
    setProblem("");
    act(() => api.post("resume", body).then(() => drafts.delete(place)));
  };
  const answer = (event) => {
    event.preventDefault();
    try {
      resume({ answer: { [id]: json ? exactly(edit) : edit } });
    } catch (error) {
      setProblem(`This is not JSON. ${error.message}`);
    }
  };
  // Edited arguments go as text, so that the server reads exactly what was typed.
  const pass = (step) => resume({ step, ...(edited ? { edit: { [id]: edit } } : approval && { approve: [id] }) });
  const deny = (event) => {
    event.preventDefault();
    resume({ deny: { [id]: reason } });
  };
  const why = runnable
    ? "You are not allowed to decide this."
    : "Deciding needs the runner's code. Open this store with longrein serve.";
  const allowed = runnable && server.can(approval || question ? "approve" : "debug");
  const heading = approval ? "Approval needed" : question ? "Answer needed" : `Stopped at ${words(point)}`;
  const key = (key) => (shortcuts ? key : undefined);

  const answering = html`
    <form class="actions" onSubmit=${answer}>
      <input
        aria-label="Answer"
        placeholder="Your answer"
        required
        value=${edit ?? ""}
        onInput=${(event) => setEdit(event.target.value)}
      />
      <label title='Such as true, 3 or {"type": "accept"}'>
        <input type="checkbox" checked=${json} onChange=${(event) => change({ json: event.target.checked })} />
        JSON
      </label>
      <${Button} type="submit" kind="primary" disabled=${busy}>Answer<//>
    </form>
  `;
  const denial = html`
    <form class="actions" onSubmit=${deny}>
      <input
        ref=${focused}
        aria-label="Reason"
        placeholder="Why not? The model is told."
        value=${reason}
        onInput=${(event) => setReason(event.target.value)}
      />
      <${Button} kind="quiet" onClick=${() => setReason(null)}>Back<//>
      <${Button} type="submit" kind="danger" disabled=${busy}>Deny<//>
    </form>
  `;
  const choices = html`
    <div class="actions">
      ${
        !["error", "node"].includes(point) &&
        server.can("edit") &&
        html`
          <${Button} kind="quiet lead" icon="edit" onClick=${() => setEdit(edit === null ? original : null)}>
            ${edit === null ? "Edit" : "Revert"}
          <//>
        `
      }
      ${
        isCall &&
        server.can("approve") &&
        html`
          <${Button} disabled=${busy} onClick=${() => setReason("")}>Deny…<//>
        `
      }
      ${
        !approval &&
        html`
          <${Button} icon="step" shortcut=${key("s")} disabled=${busy} onClick=${() => pass(true)}>Step<//>
        `
      }
      <${Button}
        kind="primary"
        icon=${approval ? "check" : "play"}
        shortcut=${approval ? undefined : key("c")}
        disabled=${busy}
        onClick=${(event) => (approval && isRepeat(event)) || pass(false)}
      >
        ${`${approval ? "Approve" : "Continue"}${edited ? " as edited" : ""}`}
      <//>
    </div>
  `;

  return html`
    <section class="pending" aria-label=${heading}>
      <header>
        <${Icon} name=${approval ? "key" : question ? "thread" : "breakpoint"} />
        <b>${heading}</b>
        ${
          call &&
          html`
            <code>${call.name}</code>
          `
        }
        <span class="muted">${path.join(" › ")}</span>
      </header>
      ${
        edit === null || question
          ? original &&
            html`
              <div class="code" tabindex="0">${visible(original)}</div>
            `
          : html`
              <textarea
                class="code"
                ref=${focused}
                aria-label=${isCall ? "Arguments" : "Text"}
                spellcheck=${false}
                value=${edit}
                onInput=${(event) => setEdit(event.target.value)}
              />
            `
      }
      ${
        problem &&
        html`
          <p class="problem" role="alert">${problem}</p>
        `
      }
      ${
        !allowed
          ? html`
              <p class="muted">${why}</p>
            `
          : question
            ? answering
            : reason === null
              ? choices
              : denial
      }
    </section>
  `;
}
