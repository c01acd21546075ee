// The data that an exported file holds. `formats/html.py` writes it.

import { urlParts } from "./format.js";

/** @param {string} packed */
async function unpack(packed) {
  const binary = atob(packed);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  const text = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  return text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
}

/**
 * @param {Row} row
 * @returns {Entry}
 */
function entryOf(row) {
  const { id, start, size, method, failed, background } = row;
  const kind = {
    key: String(id),
    capture_id: row.capture,
    status: row.status ?? 0,
    resource_class: row.type,
    pending: row.flags.includes("pending"),
    method,
    failed,
    background,
  };
  return { id, start, size, kind, duration: row.duration ?? -1, page: row.page?.number ?? 0 };
}

/**
 * Yield the names and values in a tree.
 * @param {Tree | undefined} tree
 * @returns {Generator<string>}
 */
function* textsOf(tree) {
  if (tree === null || tree === undefined) return;
  if (typeof tree !== "object") yield String(tree);
  else if ("number" in tree) yield tree.number;
  else if ("text" in tree) yield tree.text;
  else {
    for (const [step, child] of tree.children) {
      if (typeof step === "string") yield step;
      yield* textsOf(child);
    }
  }
}

/** @param {Flow} flow */
function searchableText({ row, request, response, messages, conversation }) {
  const parts = [[`#${row.id}`, row.operation, row.error, ...row.notes, ...row.flags], [...textsOf(messages)]];
  for (const side of response ? [request, response] : [request]) {
    parts.push([side.line, ...[...side.query, ...side.headers, ...side.trailers].map((pair) => pair.join(": "))]);
    parts.push([...textsOf(side.body?.value), ...textsOf(side.body?.source)]);
  }
  for (const block of conversation?.blocks ?? []) parts.push([...textsOf(block.value)]);
  return parts.flat().join("\n").toLowerCase();
}

/**
 * Split a text at its spaces. Quotes that begin a word hold a phrase, as in the filter.
 * @param {string} text
 */
function wordsOf(text) {
  return [...text.matchAll(/"([^"]*)(?:"(?!\S)|$)|\S+/g)].map(([word, phrase]) => phrase ?? word);
}

/**
 * Return each text's place in their order. Equal texts have the same.
 * @param {string[]} texts
 */
function ranksOf(texts) {
  const inOrder = [...new Set(texts)].sort(new Intl.Collator("en", { numeric: true }).compare);
  const ranks = new Map(inOrder.map((text, rank) => [text, rank]));
  return texts.map((text) => ranks.get(text) ?? 0);
}

/**
 * @param {string} packed
 * @returns {Promise<Source>}
 */
export async function fileSource(packed) {
  const lines = await unpack(packed);
  /** @type {About & { problems: Problems | null, caveats: string[], left_out: string[] }} */
  const report = lines.pop();
  /** @type {Map<number, Flow>} */
  const flows = new Map(lines.map((flow) => [flow.row.id, flow]));
  /** @type {Map<Flow, string>} */
  const texts = new Map();

  /** @param {number} id */
  function flowOf(id) {
    const flow = flows.get(id);
    if (!flow) throw new Error(`Flow #${id} is not in this file.`);
    return flow;
  }

  /**
   * @param {Flow} flow
   * @param {string} word
   */
  function has(flow, word) {
    if (!texts.has(flow)) texts.set(flow, searchableText(flow));
    return texts.get(flow)?.includes(word);
  }

  return {
    isLive: false,
    about: async () => report,
    async step(filter) {
      const words = wordsOf(filter.toLowerCase());
      const matches = [...flows.values()].filter((flow) => words.every((word) => has(flow, word)));
      const entries = matches.map((flow) => entryOf(flow.row));
      const counts = { searched: flows.size, left: 0, stored: flows.size, kept: 0, held: 0, lastId: 0 };
      return { entries, changed: [], unsearched: [], cursor: "", ...counts };
    },
    rows: async (ids) => ids.map((id) => flowOf(id).row),
    async ranks() {
      const rows = [...flows.values()].map(({ row }) => row);
      const hosts = ranksOf(rows.map((row) => urlParts(row.url).host));
      const names = ranksOf(rows.map((row) => (row.isRpc ? row.operation : urlParts(row.url).target)));
      return Object.fromEntries(rows.map(({ id }, index) => [id, { host: hosts[index], name: names[index] }]));
    },
    caveats: async () => [...report.left_out, ...report.caveats],
    problems: async () => report.problems,
    idsOfProblem: async (filter) => report.problems?.problems.find((each) => each.filter === filter)?.ids ?? [],
    flow: async (id) => flowOf(id),
    async curl(id) {
      const command = flowOf(id).curl;
      if (!command) throw new Error("This request's body is too big for the file, so it has no curl command.");
      return command;
    },
  };
}
