// Folds a thread's events, one at a time, into the rows of its transcript and the spans of its waterfall.
import { duration, words } from "./format.js";

export const sum = (a, b) => ({ input: a.input + b.input, output: a.output + b.output, cost: a.cost + b.cost });

export class Reading {
  entries = [];
  /** Each has a `kind`, the `seq` of its first and `last` entries, and a `version` that grows when it changes. */
  rows = [];
  runs = [];
  /** The replies that a model was asked for. */
  steps = [];
  /** The spans of child threads, by child. */
  children = new Map();
  plan = null;
  members = new Map();
  /** Without what its children used. */
  spent = { input: 0, output: 0, cost: 0 };
  /** How the newest run ended, if it has. */
  end = null;

  /** The unfinished replies, by the graph node that each is in. That of the thread's own history is at "". */
  #replies = new Map();
  #calls = new Map();
  #held = new Map();
  #delegations = new Map();
  #open = new Set();
  #now = 0;

  get length() {
    return this.entries.at(-1)?.seq ?? 0;
  }

  apply(event) {
    if (event.type === "intermediate_answer") return;
    if (event.seq === this.length) this.entries.pop(); // a decision comes after the deltas that are derived from it
    this.entries.push(event);
    this[`on_${event.type}`]?.(event);
    this.#now = event.at;
    if (event.type !== "fork") this.runs.at(-1).end = event.at;
  }

  on_run_start(event) {
    this.#stop();
    this.#calls.clear();
    this.#delegations.clear();
    this.end = null;
    this.runs.push({ seq: event.seq, start: event.at, prompt: event.messages.at(-1), spans: [], pauses: [] });
    for (const message of event.messages) this.#add(event, { kind: "message", message });
  }

  on_run_resume(event) {
    if (event.queued) return;
    const crashed = !this.end && this.entries.at(-2).type !== "fork";
    this.runs.at(-1).pauses.push([this.runs.at(-1).end, event.at]);
    this.#stop();
    this.end = null;
    if (crashed) this.#note(event, "warn", "retry", "Resumed after its process stopped");
  }

  on_step_start(event) {
    const node = this.#nodeOf(event);
    if (!node) this.#interrupt(node);
    const span = this.#begin(event, { kind: "model", label: node || `Step ${event.step}` });
    const row = this.#add(event, { kind: "reply", text: "", reasoning: "", step: !node && event.step, node, span });
    this.#replies.set(node, row);
    if (!node) this.steps.push(row);
  }

  on_node_start(event) {
    this.#begin(event, { kind: "agent", label: event.node, node: event.node });
  }

  on_node_end(event) {
    this.#finish(
      [...this.#open].find((span) => span.node === event.node),
      event.at,
    );
  }

  on_text = (event) => this.#write(event, "text");
  on_reasoning = (event) => this.#write(event, "reasoning");

  on_decision(event) {
    const { content = "", reasoning = "", calls = [], usage = {}, finish = "stop", model, refusal } = event.message;
    const row = this.#replyFor(event);
    const spent = this.#spend(usage, event.cost);
    this.#change(row, event, { text: content, reasoning, finish, model, refusal, spent, calls: calls.length });
    this.#finish(row.span, event.at, { spent, detail: model });
    this.#replies.delete(row.node);
    for (const call of calls) this.#calls.set(call.id, this.#add(event, { kind: "call", call, status: "queued" }));
  }

  on_tool_start(event) {
    const span = this.#begin(event, { kind: "tool", label: event.call.name });
    if (!this.#calls.has(event.call.id)) this.#calls.set(event.call.id, this.#add(event, { kind: "call" }));
    this.#change(this.#calls.get(event.call.id), event, { call: event.call, status: "running", span });
  }

  on_tool_result(event) {
    const row = this.#calls.get(event.message.call_id);
    const status = event.message.outcome ?? "ok";
    this.#change(row, event, { result: event.message, status });
    this.#finish(row?.span, event.at, { status });
  }

  on_retry(event) {
    const dropped = !event.call_id && (this.steps.at(-1) ?? null);
    if (dropped && [undefined, "interrupted"].includes(dropped.finish)) {
      this.#change(dropped, null, { text: "", reasoning: "", dropped: true });
    }
    const what = event.call_id ? (this.#calls.get(event.call_id)?.call.name ?? "the tool") : "the model";
    const when = event.delay ? ` in ${duration(event.delay)}` : "";
    if (event.call_id || event.category)
      this.#note(event, "warn", "retry", `Trying ${what} again${when}`, event.reason);
    else this.#note(event, "", "retry", "Dropped the text so far", event.reason);
    // The next attempt's text belongs below the note.
    if (dropped === this.#replies.get("")) this.rows.push(...this.rows.splice(this.rows.lastIndexOf(dropped), 1));
  }

  on_message(event) {
    this.#add(event, { kind: "message", message: event.message, steering: !event.message.notice });
  }

  on_compacted(event) {
    this.#spend(event.usage, event.cost);
    this.#note(event, "", "layers", `The first ${event.cut} messages left the model's window`, event.summary);
  }

  on_tools_found = (event) => this.#note(event, "", "search", "Found tools", event.names.join(", "));

  on_pending(event) {
    const { id, point, call, text } = event.pending;
    const row = ["approval", "before_tool"].includes(point) && this.#calls.get(call.id);
    this.#held.set(id, { row, point });
    if (row) this.#change(row, event, { status: "paused" });
    else if (point === "interrupt") this.#note(event, "warn", "thread", "Asked", text);
    else this.#note(event, "warn", "breakpoint", `Stopped at ${words(point)}`);
  }

  on_decided(event) {
    const { row, point } = this.#held.get(event.id) ?? {}; // a child's is shown in the child
    const done = point === "interrupt" ? "Answered" : "Edited";
    if (row) this.#change(row, event, { status: "queued", decisions: [...(row.decisions ?? []), { ...event, point }] });
    else if (point && event.edit != null) this.#note(event, "", "edit", `${done} by ${event.by}`, event.edit);
  }

  on_child_start(event) {
    const { child, runner: name } = event;
    const call = this.#calls.get(child);
    const row = call ?? this.#delegations.get(child) ?? this.#add(event, { kind: "child" });
    const fresh = () => this.#begin(event, { kind: "agent", label: name });
    const span = call?.span ?? this.children.get(child) ?? fresh();
    const idle = span.end ? (span.idle ?? 0) + event.at - span.end : 0;
    this.#open.add(Object.assign(span, { kind: "agent", child, idle, end: undefined, status: undefined }));
    this.children.set(child, span);
    this.#delegations.set(child, row);
    this.#change(row, event, { child, name, span, status: "running" });
  }

  on_child_end(event) {
    this.#finish(this.children.get(event.child), event.at, { status: event.status });
    this.#change(this.#delegations.get(event.child), event, { status: event.status });
  }

  on_plan(event) {
    this.plan = event.plan;
    this.members = new Map(event.plan.members.map(({ id }) => [id, {}]));
    this.#note(event, "", "team", `Plan: ${event.plan.members.map(({ id }) => id).join(", ")}`, event.plan.summary);
  }

  on_member(event) {
    this.members.set(event.member, event.state);
    if (event.state.status === "failed") this.#note(event, "bad", "alert", `${event.member} failed`, event.state.error);
    if (event.state.status === "skipped") this.#note(event, "", "stop", `${event.member} was skipped`);
  }

  on_cancelled = (event) => this.#note(event, "", "stop", "Cancelled", event.reason);

  on_run_release(event) {
    this.#stop();
    this.#note(event, "warn", "retry", "Left for another process to resume", event.reason);
  }

  on_fork(event) {
    this.#stop();
    this.#add(event, { kind: "note", icon: "fork", title: "Forked from", source: event.source });
  }

  on_run_end(event) {
    this.#now = event.at;
    this.#stop();
    this.end = event;
    if (event.answer != null) this.#add(event, { kind: "reply", text: event.answer, finish: "stop" });
    if (event.status === "failed") this.#note(event, "bad", "alert", event.error_type ?? "Failed", event.error);
    if (event.status === "completed") this.#change(this.rows.at(-1), event, {});
    if (event.status !== "cancelled") return;
    for (const row of [...this.#calls.values(), ...this.#delegations.values()]) {
      if (row.status === "paused") this.#change(row, null, { status: row.child ? "cancelled" : "not_started" });
    }
  }

  #add(event, fields) {
    const row = { key: this.rows.length, seq: event.seq, last: event.seq, at: event.at, version: 0, ...fields };
    this.rows.push(row);
    return row;
  }

  #note(event, tone, icon, title, detail) {
    this.#add(event, { kind: "note", tone, icon, title, detail });
  }

  #change(row, event, fields) {
    if (row) Object.assign(row, fields, { last: event?.seq ?? row.last, version: row.version + 1 });
  }

  #nodeOf(event) {
    return event.path.slice(this.entries[0].path.length).join("/");
  }

  #replyFor(event) {
    const [node, own] = [this.#nodeOf(event), this.#replies.get("")];
    // A graph's reply streams as the thread's own, and is told again under its node if the graph leaves it out.
    if (node && own?.dropped && !own.text && !this.#replies.has(node)) {
      this.#replies.delete("");
      this.#replies.set(node, Object.assign(own, { node }));
    }
    if (!this.#replies.has(node))
      this.#replies.set(node, this.#add(event, { kind: "reply", text: "", reasoning: "", node }));
    return this.#replies.get(node);
  }

  #write(event, field) {
    const row = this.#replyFor(event);
    this.#change(row, event, { [field]: row[field] + event.text });
  }

  #spend({ input_tokens: input = 0, output_tokens: output = 0 } = {}, cost = 0) {
    this.spent = sum(this.spent, { input, output, cost });
    return { input, output, cost };
  }

  #begin(event, fields) {
    const span = { seq: event.seq, start: event.at, ...fields };
    this.runs.at(-1).spans.push(span);
    this.#open.add(span);
    return span;
  }

  #finish(span, end, fields) {
    if (span) this.#open.delete(Object.assign(span, fields, { end }));
  }

  #interrupt(node) {
    const row = this.#replies.get(node);
    this.#change(row, null, { finish: "interrupted" });
    this.#finish(row?.span, this.#now, { status: "interrupted" });
    this.#replies.delete(node);
  }

  /** What was going when the run stopped, by an ending or a crash, is going no more. */
  #stop() {
    for (const node of this.#replies.keys()) this.#interrupt(node);
    for (const span of this.#open) this.#finish(span, this.#now, { status: "interrupted" });
    for (const row of new Set([...this.#calls.values(), ...this.#delegations.values()])) {
      if (row.status === "running") this.#change(row, null, { status: row.child ? "interrupted" : "unknown" });
      if (row.status === "queued") this.#change(row, null, { status: "not_started" });
    }
  }
}
