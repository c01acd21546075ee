// The flows that match a filter. They are read in steps, and a live source is then asked for what is new.

import { messageOf } from "./dom.js";
import { Refusal } from "./live_source.js";

const POLL_MS = 700;
const RETRY_MS = 2000;

export class Matches {
  /** @type {Map<number, Entry>} */
  entries = new Map();
  /** @type {Set<number>} */
  unsearched = new Set();
  stored = 0;
  searched = 0;
  left = 0;
  hasAnswer = false;
  isComplete = false;
  error = "";
  isRefused = false;
  #controller = new AbortController();
  signal = this.#controller.signal;

  /**
   * @param {Source} source
   * @param {string} filter
   */
  constructor(source, filter) {
    this.source = source;
    this.filter = filter;
  }

  stop() {
    this.#controller.abort();
  }

  /** @param {(changedIds: number[]) => void} onNews Called when the entries, the progress or the error change. */
  async follow(onNews) {
    let cursor = "";
    let [lastId, held] = [0, 0];
    let mustStartAgain = false;
    /** @type {Set<number>} */
    let listed = new Set();
    while (!this.signal.aborted) {
      let step;
      try {
        step = await this.source.step(this.filter, cursor, this.signal, lastId);
      } catch (error) {
        if (this.signal.aborted) return;
        this.error = messageOf(error);
        this.isRefused = error instanceof Refusal;
        onNews([]);
        if (this.isRefused) return;
        await pause(RETRY_MS);
        continue;
      }
      if (this.signal.aborted) return;
      const hasNews = !this.isComplete || this.error || step.stored !== this.stored;
      const changed = step.entries.map((entry) => entry.id);
      for (const entry of step.entries) {
        this.entries.set(entry.id, entry);
        listed.add(entry.id);
      }
      if (!step.left) {
        const doubtful = mustStartAgain ? [...this.entries.keys()] : step.changed;
        for (const id of doubtful) {
          if (!listed.has(id) && this.entries.delete(id)) changed.push(id);
        }
        listed = new Set();
        mustStartAgain = false;
      }
      cursor = step.cursor;
      if (step.kept < held) {
        // Flows were pruned, and no step says which.
        [cursor, listed, mustStartAgain] = ["", new Set(), true];
      }
      ({ lastId, held } = step);
      this.#note(step);
      if (hasNews || changed.length) onNews(changed);
      if (step.left) continue;
      if (!this.source.isLive) return;
      do await pause(POLL_MS);
      while (document.hidden);
    }
  }

  /** @param {Step} step */
  #note(step) {
    for (const id of step.unsearched) this.unsearched.add(id);
    this.stored = step.stored;
    this.searched += step.searched;
    this.left = step.left;
    this.hasAnswer = true;
    this.isComplete ||= !step.left;
    this.error = "";
  }
}

/** @param {number} ms */
export function pause(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
