// The conversation as it happens, with sub-agents nested in it.
import { duration, gist, indented, textOf, time, visible } from "../format.js";
import { Component, html } from "../preact.js";
import { threadLink } from "../route.js";
import { Icon } from "./icons.js";
import { Button, Code, Content, Fold, Markdown, Spent, Status, Text } from "./parts.js";
import { Scroller } from "./scroller.js";
import { Windowed } from "./windowed.js";

/** A reply and its calls come in one entry, so a call goes by the one that started it. */
const entryOf = (row) => row.span?.seq ?? row.seq;

export function Transcript({ server, live, at, fork }) {
  const { rows } = live.root;
  const exact = at ? rows.findIndex((row) => entryOf(row) === at) : -1;
  const target = exact < 0 && at ? rows.findLastIndex((row) => row.seq <= at) : exact;
  const place = { live, thread: live.id, fork, debug: server.can("debug"), going: live.status === "running" };
  const show = (row, index) => html`
    <${Row} key=${row.key} row=${row} version=${row.version} target=${index === target} ...${place} />
  `;
  return html`
    <${Scroller} key=${at} label="Transcript" kind="transcript" items=${rows} height=${64} ...${{ show, target }} />
  `;
}

class Row extends Component {
  shouldComponentUpdate({ row, version, going, target }) {
    return (
      Boolean(row.child) || version !== this.props.version || going !== this.props.going || target !== this.props.target
    );
  }

  render(props) {
    const { row, thread, live, fork, debug, going, target } = props;
    if (row.kind === "reply" && !row.text && !row.reasoning && !row.refusal && (row.finish || !going) && !target)
      return null;
    const link = (icon, label, tab) => html`
      <a class="button quiet bare" href=${threadLink(thread, tab, entryOf(row))} aria-label=${label} title=${label}>
        <${Icon} name=${icon} />
      </a>
    `;
    return html`
      <div class="row ${row.message?.role ?? ""} ${target ? "target" : ""}" data-kind=${row.kind}>
        <${row.child ? Delegation : KINDS[row.kind]} ...${props} />
        ${
          thread === live.id &&
          html`
            <div class="tools" title=${time(row.at)}>
              ${row.step && debug && link("eye", "What the model saw", "model")}
              ${link("link", "Link to this entry", "transcript")}
              ${
                fork &&
                html`
                  <${Button} kind="quiet" icon="fork" label="Fork from here" onClick=${() => fork(row.last)} />
                `
              }
            </div>
          `
        }
      </div>
    `;
  }
}

const took = (span) =>
  span?.end &&
  html`
    <span class="took">${duration(span.end - span.start - (span.idle ?? 0))}</span>
  `;

function Message({ row, thread, live }) {
  const { message, steering } = row;
  if (message.notice)
    return html`
      <${Note} row=${{ icon: "thread", title: "Told the model", detail: textOf(message) }} />
    `;
  if (message.role === "user" && (steering || thread === live.id)) {
    return html`
      <div class="bubble">
        ${
          steering &&
          html`
            <small>Steering</small>
          `
        }
        <${Content} message=${message} />
      </div>
    `;
  }
  const name = message.role === "user" ? "Task" : `Given history: ${message.role}`;
  const body = () => html`
    <${Content} message=${message} />
    ${message.calls?.map(
      (call) => html`
        <${Code} text="${call.name} ${call.arguments ?? ""}" />
      `,
    )}
  `;
  return html`
    <${Fold}
      kind="aside"
      memory=${row}
      body=${body}
      summary=${html`
        ${name}
        <span class="gist">${gist(textOf(message).split("Your tasks:\n- ").at(-1).split("\n\n")[0])}</span>
      `}
    />
  `;
}

const FINISHES = {
  interrupted: "Interrupted",
  length: "Cut off at the token limit",
  refusal: "Refused",
  content_filter: "Stopped by a content filter",
};

function Reply({ row, going }) {
  const { text, reasoning, finish, refusal, spent } = row;
  const streaming = !finish && going;
  const summary = html`
    Reasoning
    <span class="gist">${gist(reasoning)}</span>
  `;
  return html`
    <div class="reply ${streaming ? "streaming" : ""}" aria-busy=${streaming}>
      ${
        row.node &&
        html`
          <small>In ${row.node}, outside the history</small>
        `
      }
      ${
        reasoning &&
        html`
          <${Fold}
            kind="aside"
            memory=${row}
            open=${streaming && !text}
            summary=${summary}
            body=${() => html`
              <${Text} text=${reasoning} />
            `}
          />
        `
      }
      ${
        text
          ? html`
              <${finish && indented(text) ? Code : Markdown} text=${text} />
            `
          : streaming &&
            !reasoning &&
            html`
              <p class="thinking">Waiting for the model</p>
            `
      }
      ${
        FINISHES[finish] &&
        html`
          <p class="cut">${FINISHES[finish]}${refusal && `: ${refusal}`}</p>
        `
      }
      ${
        row.span &&
        spent &&
        !row.calls &&
        html`
          <p class="meta">
            ${
              row.model &&
              html`
                <span>${row.model}</span>
              `
            }${took(row.span)}
            <${Spent} spent=${spent} />
            <time>${time(row.span.end)}</time>
          </p>
        `
      }
    </div>
  `;
}

function Details({ row }) {
  const verdict = ({ approved, by, edit, reason, point }) =>
    `${!approved ? "Denied" : edit != null ? "Edited" : point === "approval" ? "Approved" : "Passed"} by ${by}${reason ? `: ${reason}` : ""}`;
  return html`
    <h3>Arguments</h3>
    <${Code} text=${row.call.arguments ?? "{}"} />
    ${row.decisions?.map(
      (decision) => html`
        <p class="muted verdict">${verdict(decision)}</p>
      `,
    )}
    ${
      row.result &&
      html`
        <h3>Result</h3>
        <${Content} code message=${row.result} />
      `
    }
  `;
}

function Call({ row }) {
  const summary = html`
    <${Icon} name="tool" />
    <code>${row.call.name}</code>
    <span class="gist">${visible(row.call.arguments?.slice(0, 200))}</span>
    ${took(row.span)}
    <${Status} status=${row.status} />
  `;
  return html`
    <${Fold}
      kind="card"
      memory=${row}
      open=${row.status === "error"}
      summary=${summary}
      body=${() => html`
        <${Details} row=${row} />
      `}
    />
  `;
}

function Delegation({ row, live, thread, going }) {
  const child = `${thread}/${row.child}`;
  const { rows } = live.reading(child);
  const said = rows.findLast((row) => row.text)?.text ?? "";
  const summary = html`
    <${Icon} name="team" />
    <b>${row.name}</b>
    <span class="gist">${gist(said)}</span>
    <${Spent} spent=${live.spent(child)} />
    ${took(row.span)}
    <${Status} status=${row.status} />
  `;
  const place = { live, thread: child, going: going && row.status === "running" };
  const show = (row) => html`
    <${Row} key=${row.key} row=${row} version=${row.version} ...${place} />
  `;
  const body = () => html`
    <${Windowed} items=${rows} show=${show} height=${64} />
    ${
      row.result &&
      row.status !== "ok" &&
      html`
        <${Content} code message=${row.result} />
      `
    }
    <a class="more" href=${threadLink(child)}>
      Open the thread of ${row.name}
      <${Icon} name="open" />
    </a>
  `;
  return html`
    <${Fold}
      kind="card nested"
      memory=${row}
      open=${!["ok", "completed"].includes(row.status)}
      ...${{ summary, body }}
    />
  `;
}

function Note({ row: { tone = "", icon, title, detail, source } }) {
  return html`
    <div class="note ${tone}">
      <${Icon} name=${icon} />
      <div>
        <b>${title}</b>
        ${
          source &&
          html`
            <a href=${threadLink(source)}>${source}</a>
          `
        }${
          detail &&
          html`
            <${Text} text=${detail} />
          `
        }
      </div>
    </div>
  `;
}

const KINDS = { message: Message, reply: Reply, call: Call, note: Note };
