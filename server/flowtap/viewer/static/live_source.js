// The data of `flowtap web`.

const TOKEN = new URLSearchParams(location.search).get("token") ?? "";

/** The server refused a question, so asking again is of no use. */
export class Refusal extends Error {}

/**
 * @param {string} question
 * @param {Record<string, string | number>} parameters
 * @param {AbortSignal} [signal]
 */
async function ask(question, parameters = {}, signal) {
  const query = new URLSearchParams({ token: TOKEN, ...parameters }); // A tap looks for the token in the first place.
  const response = await fetch(`/api/${question}?${query}`, { signal, credentials: "omit" }).catch(() => {
    throw new Error("The server does not answer. Run `flowtap web` again, and open its new address.");
  });
  if (response.ok) return response.json();
  const Failure = response.status < 500 ? Refusal : Error;
  throw new Failure(await response.text());
}

/** @type {Source["step"]} */
async function step(filter, cursor, signal, lastId = 0) {
  const answer = await ask("step", { filter, cursor, lastId }, signal);
  const entries = answer.entries.map((/** @type {number[]} */ [id, start, duration, size, page, kind]) => {
    return { id, start: start / 1000, duration: duration / 1000, size, page, kind: answer.kinds[kind] };
  });
  return { ...answer, entries };
}

/** @type {Source["idsOfProblem"]} */
async function idsOfProblem(filter, signal) {
  const ids = [];
  for (let cursor = ""; ;) {
    const found = await step(filter, cursor, signal);
    for (const entry of found.entries) ids.push(entry.id);
    if (!found.left) return ids;
    cursor = found.cursor;
  }
}

/** @type {Source} */
export const liveSource = {
  isLive: true,
  step,
  idsOfProblem,
  about: () => ask("about"),
  rows: (ids, filter) => ask("rows", { ids: ids.join(), filter }),
  ranks: () => ask("ranks"),
  caveats: (filter, found, signal) => ask("caveats", { filter, found: found ? "yes" : "" }, signal),
  problems: (filter, signal) => ask("problems", { filter }, signal),
  flow: (id, signal) => ask("flow", { id }, signal),
  field: (id, path, offset) => ask("field", { id, path: JSON.stringify(path), offset }),
  curl: (id) => ask("curl", { id }),
  compare: (a, b, signal) => ask("compare", { a, b }, signal),
};
