// A runner's breakpoints: the button that counts them, and the dialog that sets them.
import { get, request, runnerPath } from "../api.js";
import { words } from "../format.js";
import { html, useState } from "../preact.js";
import { changes, useLoad, useSignal } from "../signal.js";
import { Icon } from "./icons.js";
import { Button, Dialog, useAction } from "./parts.js";

const POINTS = ["run_start", "before_model", "after_model", "before_tool", "after_tool", "error", "completion"];

export function Breakpoints({ runner, thread }) {
  const [open, setOpen] = useState(false);
  const path = runnerPath(runner.name, "breakpoints");
  const { data } = useLoad(() => get(path), [open, useSignal(changes)], 5000);
  const here = (data?.breakpoints ?? []).filter(
    (item) => item.pause && item.enabled && (item.thread ?? thread) === thread,
  );
  return html`
    <${Button}
      kind="quiet shrinks ${here.length ? "armed" : ""}"
      icon="breakpoint"
      label="Breakpoints"
      shortcut="b"
      onClick=${() => setOpen(true)}
    >
      ${`Breakpoints${here.length ? ` · ${here.length}` : ""}`}
    <//>
    ${
      open &&
      html`
        <${Dialog} title="Breakpoints of ${runner.name}" onClose=${() => setOpen(false)}>
          <${Editor} path=${path} breakpoints=${here} tools=${runner.tools ?? []} thread=${thread} />
        <//>
      `
    }
  `;
}

function Editor({ path, breakpoints, tools, thread }) {
  const [{ point, tool, scope }, setForm] = useState({
    point: "before_tool",
    tool: "",
    scope: thread ? "thread" : "all",
  });
  const [problem, setProblem] = useState("");
  const [act, busy] = useAction((error) => setProblem(error.message));
  const set = (event) => setForm((was) => ({ ...was, [event.target.name]: event.target.value }));
  const atTool = point.endsWith("_tool");
  const add = () => {
    const body = {
      point,
      tools: atTool && tool.trim() ? [tool.trim()] : undefined,
      thread: scope === "thread" ? thread : undefined,
    };
    setProblem("");
    act(() => request("POST", path, { body }));
  };
  const remove = (name) => act(() => request("DELETE", `${path}/${encodeURIComponent(name)}`));
  const item = ({ name, point, tools, thread, removable }) => html`
    <li key=${name}>
      <${Icon} name="breakpoint" />
      <b>${words(point)}</b>
      ${tools?.map(
        (tool) => html`
          <code>${tool}</code>
        `,
      )}
      <span class="muted">${!removable ? "set in code" : thread ? "this thread" : "every thread"}</span>
      ${
        removable &&
        html`
          <${Button} kind="quiet" icon="trash" label="Remove ${words(point)}" onClick=${() => remove(name)} />
        `
      }
    </li>
  `;
  return html`
    <p class="muted">
      A run pauses at each of these, in its sub-agents too. Then you can edit, step or continue. One that you add here
      holds only in this server process, until it stops.
    </p>
    ${
      breakpoints.length > 0 &&
      html`
        <ul class="breakpoints">
          ${breakpoints.map(item)}
        </ul>
      `
    }
    <div class="fields">
      <label>
        Point
        <select name="point" value=${point} onChange=${set}>
          ${POINTS.map(
            (name) => html`
              <option value=${name}>${words(name)}</option>
            `,
          )}
        </select>
      </label>
      <label>
        Tool
        <input
          name="tool"
          list="tools"
          placeholder="Any tool"
          disabled=${!atTool}
          value=${tool}
          onInput=${set}
          onKeyDown=${(event) => event.key === "Enter" && (event.preventDefault(), add())}
        />
      </label>
      ${
        thread &&
        html`
          <label>
            Applies to
            <select name="scope" value=${scope} onChange=${set}>
              <option value="thread">This thread</option>
              <option value="all">Every thread</option>
            </select>
          </label>
        `
      }
      <${Button} kind="primary" disabled=${busy} onClick=${add}>Add<//>
    </div>
    <datalist id="tools">
      ${tools.map(
        ({ name }) => html`
          <option value=${name} />
        `,
      )}
    </datalist>
    ${
      problem &&
      html`
        <p class="problem" role="alert">${problem}</p>
      `
    }
  `;
}
