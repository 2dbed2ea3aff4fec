// A thread and all below it, kept up to date: the stored events first, then a stream from where those end.
import { ApiError, threadApi } from "./api.js";
import { Reading, sum } from "./reading.js";
import { changed, Signal } from "./signal.js";

const WHOLE = { tree: true, cost: true };

export class LiveThread {
  /** Grows, at most once a frame, when there is more to show. */
  version = new Signal(0);
  /** As the server described the thread when it was opened. It is set once the stored events are in. */
  info = null;
  error = null;

  #readings = new Map();
  #cursor = "";
  #reported = "";
  #frame = 0;

  constructor(id) {
    this.id = id;
    this.api = threadApi(id);
    this.root = this.reading(id);
  }

  reading(thread) {
    if (!this.#readings.has(thread)) this.#readings.set(thread, new Reading());
    return this.#readings.get(thread);
  }

  /** Read from the journal, so that it never disagrees with the transcript. A crash or a queue leaves no entry. */
  get status() {
    if (this.root.end) return this.root.end.status;
    if (this.root.entries.at(-1)?.type === "fork") return "idle";
    return ["crashed", "queued"].includes(this.#reported) ? this.#reported : "running";
  }

  get pending() {
    return this.root.end?.pending ?? [];
  }

  spent(thread = this.id) {
    const { spent, children } = this.reading(thread);
    return [...children.keys()].map((child) => this.spent(`${thread}/${child}`)).reduce(sum, spent);
  }

  /** Follows the thread until the function that it returns is called. */
  follow() {
    let stop = new AbortController();
    // A browser has six connections to a server for all of its tabs, so a hidden tab gives its own back.
    const toggle = () => {
      stop.abort();
      if (!document.hidden) this.#keepUp((stop = new AbortController()).signal);
    };
    document.addEventListener("visibilitychange", toggle);
    toggle();
    return () => {
      stop.abort();
      document.removeEventListener("visibilitychange", toggle);
    };
  }

  async #keepUp(signal) {
    for (let wait = 200; !signal.aborted; wait = Math.min(2 * wait, 1500)) {
      try {
        await this.#catchUp(signal);
        for await (const message of await this.api.events(
          { ...WHOLE, after: this.#cursor, follow: "always" },
          signal,
        )) {
          if (signal.aborted) return;
          this.#hear(message);
          wait = 200;
        }
      } catch (error) {
        if (signal.aborted) return;
        this.error = error;
        this.#announce();
        if (!error.passing) return;
      }
      await new Promise((wake) => setTimeout(wake, wait));
    }
  }

  async #catchUp(signal) {
    const [info] = await Promise.all([this.api.get("", {}, signal), this.info || this.#load(signal)]);
    if (this.info && this.info.created !== info.created) throw new ApiError("Another thread has its id now.", 404);
    Object.assign(this, { info, error: null });
    this.#reported = info.status;
    this.#announce();
  }

  async #load(signal) {
    for (let more = true; more;) {
      const after = this.#cursor;
      const page = await this.api.get("journal", { ...WHOLE, after }, signal);
      if (after !== this.#cursor) return; // an attempt that was given up for lost has come in after all
      for (const event of page.events) this.reading(event.thread).apply(event);
      this.#cursor = page.cursor;
      more = page.more;
    }
  }

  #hear({ id, data }) {
    const before = this.status;
    if (data.type === "status") this.#reported = data.status;
    else if (data.type !== "end") this.reading(data.thread).apply(data);
    this.#cursor = id ?? this.#cursor;
    if (this.status !== before) changed();
    this.#announce();
  }

  #announce() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.version.set(this.version.value + 1);
    });
  }
}
