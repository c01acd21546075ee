// The data that the modules share. Python writes the records, in `flowtap.viewer`. Times are in milliseconds.

type Path = (string | number)[];
type Pair = [name: string, value: string];
type Child = Node | string | null | undefined | false;

/** What many flows have in common. */
interface Kind {
  key: string;
  capture_id: number;
  method: string;
  status: number;
  resource_class: string;
  failed: boolean;
  pending: boolean;
  background: boolean;
}

/** By a kind's key: its place in the order of hosts, and in that of endpoints. */
type Ranks = Record<string, { host: number; name: number }>;

/** What the page holds of every match. */
interface Entry {
  id: number;
  start: number;
  /** Negative if it is unknown. */
  duration: number;
  size: number;
  page: number;
  kind: Kind;
  burst?: Burst;
}

/** Flows that are close in time, and so share the waterfall's scale. */
interface Burst {
  start: number;
  end: number;
  count: number;
}

interface Step {
  entries: Entry[];
  changed: number[];
  unsearched: number[];
  searched: number;
  left: number;
  stored: number;
  /** How many flows are left of those that the step before `held`. They are the flows up to its `lastId`. */
  kept: number;
  held: number;
  lastId: number;
  cursor: string;
}

interface Row {
  id: number;
  capture: number;
  start: number;
  duration: number | null;
  size: number;
  method: string;
  url: string;
  status: number | null;
  type: string;
  operation: string;
  isRpc: boolean;
  failed: boolean;
  error: string;
  flags: string[];
  background: boolean;
  notes: string[];
  timings: Record<string, number>;
  page: { number: number; title: string; start: number | null; contentLoad: number | null; load: number | null } | null;
  matches: { path: string; snippet: string }[];
}

/** A container, or a text that is cut. `size` counts all of its children or characters. */
type Branch = { children: [step: string | number, value: Tree][]; size: number; isList: boolean };
type CutText = { text: string; size: number };
type Tree = Branch | CutText | { number: string } | string | boolean | null;

interface Side {
  line: string;
  query: Pair[];
  headers: Pair[];
  cookies: Pair[];
  trailers: Pair[];
  body: { format: string; size: number; warnings: string[]; value?: Tree; source?: Tree; image?: string } | null;
}

interface Sides {
  request: Side;
  response: Side | null;
}

interface Changes {
  changes: { path: string; kind: "changed" | "added" | "removed"; before: string; after: string }[];
  hasMore: boolean;
}

interface Conversation {
  model: string | null;
  stop: string | null;
  usage: Record<string, number | null>;
  firstToken: number | null;
  blocks: { role: string; title: string; value: Tree; path: Path }[];
  earlier: number;
}

interface Flow extends Sides {
  row: Row;
  facts: Record<string, string | null>;
  initiator: string | null;
  messages: Branch | null;
  conversation: Conversation | null;
  rewrite: (Sides & Changes) | null;
  related: { relation: string; id: number }[];
  curl?: string | null;
}

interface Problem {
  kind: string;
  title: string;
  severity: string;
  endpoint: string;
  count: number;
  listed: number;
  evidence: string;
  example: number;
  filter: string;
  ids?: number[];
}

interface Problems {
  problems: Problem[];
  flows: number;
  limits: string[];
  isPartial: boolean;
}

interface About {
  masked: boolean;
  keys?: Pair[];
  note?: string;
  filter?: string;
  made?: number;
}

/** Reads the rest of a value that is cut. */
type ReadMore = ((path: Path, offset: number) => Promise<Tree>) | null;

/** Where the data comes from: a server, or the file itself. */
interface Source {
  isLive: boolean;
  about(): Promise<About>;
  step(filter: string, cursor: string, signal: AbortSignal, lastId?: number): Promise<Step>;
  rows(ids: number[], filter: string): Promise<Row[]>;
  ranks(): Promise<Ranks>;
  caveats(filter: string, found: boolean, signal: AbortSignal): Promise<string[]>;
  problems(filter: string, signal: AbortSignal): Promise<Problems | null>;
  idsOfProblem(filter: string, signal: AbortSignal): Promise<number[]>;
  flow(id: number, signal: AbortSignal): Promise<Flow>;
  curl(id: number): Promise<string>;
  field?(id: number, path: Path, offset: number): Promise<Tree>;
  compare?(a: number, b: number, signal: AbortSignal): Promise<Changes & { rows: Row[] }>;
}

/** What the URL remembers. An empty text is the default. */
type View = Record<
  "filter" | "problem" | "from" | "to" | "sort" | "flow" | "tab" | "compare" | "overview" | "theme",
  string
>;
