// Keeps the table, the chart and the problems in step with the view and with the source.

import { Chart } from "./chart.js";
import { problemCheck, withRests } from "./checks.js";
import { readSort, sorted, UNRANKED } from "./columns.js";
import { button, byId, describe, element, fill, messageOf, refill, toast } from "./dom.js";
import { clock, counted, size } from "./format.js";
import { Matches } from "./matches.js";
import { ProblemList } from "./problems.js";
import { Table } from "./table.js";
import { change, onChange, view } from "./view.js";
import { findBursts } from "./waterfall.js";

/** A live list opens at its end if its last flow is this young. */
const RECENT_MS = 3_600_000;

export class Listing {
  #source;
  #chart = new Chart();
  #problems = new ProblemList();
  /** The matches on the screen. They stay there while another filter has no answer yet, or is wrong. */
  #shown;
  #latest;
  /** @type {Entry[]} Oldest first. */
  #entries = [];
  /** @type {Set<number> | null} */
  #problemIds = null;
  /** @type {Ranks} */
  #ranks = {};
  /** @type {string[]} */
  #caveats = [];

  /**
   * @param {Source} source
   * @param {(ids: number[]) => void} onNews
   */
  constructor(source, onNews) {
    this.#source = source;
    this.table = new Table(source);
    this.onNews = onNews;
    this.#shown = this.#latest = new Matches(source, "");
    onChange(["filter"], () => this.#search());
    onChange(["problem"], () => this.#readProblemIds());
    onChange(["from", "to", "sort"], () => this.#draw());
    this.#search(true);
    this.#readProblemIds();
  }

  #search(isOpening = false) {
    this.#latest.stop();
    const matches = new Matches(this.#source, view.filter);
    this.#latest = matches;
    this.#drawStatus();
    const check = this.#checkOf(matches);
    let wasComplete = false;
    matches.follow((changedIds) => {
      const isFirst = this.#shown !== matches;
      if (matches.hasAnswer && !matches.error) {
        this.#shown = matches;
        this.#entries = [...matches.entries.values()].sort((a, b) => a.start - b.start || a.id - b.id);
        if (isFirst) this.#caveats = [];
        if (isFirst && this.#source.isLive) this.#problems.say("Looking for problems…");
        this.#draw(isFirst ? undefined : changedIds, wasComplete);
        if (wasComplete) this.onNews(changedIds);
        else if (matches.isComplete && isOpening && this.#isBeingRecorded()) this.table.showNewest();
        if (matches.isComplete && (!wasComplete || changedIds.length)) check();
        wasComplete = matches.isComplete;
      }
      this.#drawStatus();
    });
  }

  #isBeingRecorded() {
    return this.#source.isLive && Date.now() - (this.#entries.at(-1)?.start ?? 0) < RECENT_MS;
  }

  /**
   * Return a function that reads the caveats and the problems again.
   * @param {Matches} matches
   */
  #checkOf(matches) {
    const { filter, signal, entries } = matches;
    const onError = (/** @type {unknown} */ error) => this.#problems.say(messageOf(error));
    const checkProblems = problemCheck(matches, this.#problems, onError);
    const check = async () => {
      this.#caveats = await this.#source.caveats(filter, entries.size > 0, signal);
      this.#drawStatus();
      await checkProblems();
      if (view.problem) await this.#readProblemIds([]);
    };
    return withRests(check, signal, onError);
  }

  /** @param {number[]} [changedIds] */
  async #readProblemIds(changedIds) {
    const { problem } = view;
    try {
      const ids = problem ? new Set(await this.#source.idsOfProblem(problem, new AbortController().signal)) : null;
      if (problem !== view.problem) return;
      if (ids?.size === 0) throw new Error("That problem's flows are gone.");
      this.#problemIds = ids;
      this.#draw(changedIds);
    } catch (error) {
      toast(messageOf(error));
      change({ problem: "" });
    }
  }

  /** @param {number[]} [changedIds] With them, the table keeps its place. */
  #draw(changedIds, isNews = false) {
    const ids = this.#problemIds;
    const all = ids ? this.#entries.filter((entry) => ids.has(entry.id)) : this.#entries;
    const [from, to] = [Number(view.from), Number(view.to)];
    const listed = view.from ? all.filter((entry) => entry.start >= from && entry.start < to) : all;
    findBursts(listed);
    this.#chart.show(this.#entries);
    const entries = sorted(listed, view.sort, this.#ranks);
    if (changedIds) this.table.update(entries, changedIds, isNews);
    else this.table.show(entries, this.#shown.filter);
    this.#drawCount(listed);
    this.#drawEmpty(listed);
    if (["host", "name"].includes(readSort(view.sort).column)) this.#readRanks(listed, changedIds);
  }

  /**
   * @param {Entry[]} listed
   * @param {number[]} [changedIds]
   */
  async #readRanks(listed, changedIds) {
    const unranked = listed.filter(({ kind }) => !(kind.key in this.#ranks));
    if (!unranked.length) return;
    const ranks = await this.#source.ranks().catch(() => null);
    if (!ranks) return;
    for (const { kind } of unranked) ranks[kind.key] ??= UNRANKED; // Its flows have changed meanwhile.
    this.#ranks = { ...this.#ranks, ...ranks };
    this.#draw(changedIds);
  }

  /** @param {Entry[]} listed */
  #drawCount(listed) {
    const { stored } = this.#shown;
    const errors = listed.filter((entry) => entry.kind.failed).length;
    const bytes = listed.reduce((sum, entry) => sum + entry.size, 0);
    const count =
      listed.length < stored
        ? `${listed.length.toLocaleString("en")} of ${counted(stored, "flow")}`
        : counted(listed.length, "flow");
    if (this.#shown.hasAnswer) {
      fill(
        byId("count"),
        element("b", count),
        errors > 0 && element("span.error", counted(errors, "error")),
        element("span.muted", size(bytes)),
      );
    }
    const problem = this.#problems.chosen;
    let problemText = problem?.title ?? view.problem;
    if (problem && problem.listed < problem.count) problemText += ` (the first ${problem.listed})`;
    const range = `${clock(Number(view.from), true)} – ${clock(Number(view.to), true)}`;
    refill(
      byId("chips"),
      view.problem && chip(problemText, { problem: "" }),
      view.from && chip(range, { from: "", to: "" }),
    );
  }

  /** @param {Entry[]} listed */
  #drawEmpty(listed) {
    const { stored, isComplete, hasAnswer } = this.#shown;
    const box = byId("empty");
    box.hidden = listed.length > 0 || !hasAnswer;
    if (!isComplete) refill(box, element("p.muted", "Searching…"));
    else if (stored) {
      const clear = button(
        "button",
        () => change({ filter: "", problem: "", from: "", to: "" }, true),
        "Show all flows",
      );
      const hint =
        !this.#source.isLive && "This box looks for plain words. Keys such as status:5xx need `flowtap web`.";
      refill(box, element("h2", "No flows match"), hint && element("p.muted", hint), clear);
    } else if (this.#source.isLive) {
      const commands = [
        "flowtap browser localhost:3000",
        "flowtap exec -- python app.py",
        "flowtap import recording.har",
      ];
      refill(
        box,
        element("h2", "No flows yet"),
        element("p.muted", "They appear here as they arrive. Try one of these:"),
        element("pre", commands.join("\n")),
      );
    } else refill(box, element("h2", "This file has no flows"));
  }

  #drawStatus() {
    const { error, isRefused, isComplete, searched, left, unsearched } = this.#latest;
    refill(byId("filter-error"), error);
    byId("filter-error").hidden = !error;
    if (!this.#shown.hasAnswer) fill(byId("count"), !error && "Loading…");
    describe(byId("filter"), { "aria-invalid": isRefused });
    document.body.classList.toggle("stalled", Boolean(error));
    const progress = byId("progress");
    progress.hidden = isComplete || Boolean(error);
    if (left) describe(progress, { value: searched, max: searched + left });
    else progress.removeAttribute("value");
    let state = this.#source.isLive ? "Live" : "Saved file";
    if (error) state = isRefused ? "Paused" : "Offline";
    else if (!isComplete) state = left ? `Searching ${Math.floor((100 * searched) / (searched + left))}%` : "Searching";
    refill(byId("mode"), state);
    const caveats = [...this.#caveats];
    if (unsearched.size) {
      const ids = [...unsearched]
        .slice(0, 5)
        .map((id) => `#${id}`)
        .join(", ");
      caveats.push(
        `Not fully searched, as a body is cut, unrecorded or undecodable: ${counted(unsearched.size, "flow")}, such as ${ids}.`,
      );
    }
    refill(byId("caveats"), ...caveats.map((caveat) => element("li", caveat)));
    byId("caveats").hidden = !caveats.length;
  }
}

/**
 * @param {string} text
 * @param {Partial<View>} undo
 */
function chip(text, undo) {
  const remove = () => {
    change(undo, true);
    byId("table").focus();
  };
  return describe(button("button.chip", remove, element("span", text), "✕"), {
    "aria-label": `Stop narrowing to ${text}`,
  });
}
