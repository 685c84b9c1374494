// The console's JSON, and what its pages hand to each other.

type Child = Node | string | number | null | undefined | false | Child[];

interface Route {
  path: string[];
  query: URLSearchParams;
}

/** What a page shows. It is asked again after `refresh` milliseconds. */
interface Sheet {
  title: string;
  body: Child;
  refresh?: number;
  /** The names that it understands in its address. */
  takes?: string[];
  /** The id of the topic that it shows. */
  subject?: string;
}

interface Session {
  proof: "nothing" | "token" | "password" | "certificate";
  admitted: boolean;
  user?: string | null;
  version?: string;
  is_token_printed?: boolean;
}

interface Change {
  time: number;
  principal: string;
  address: string;
  client_id: string;
  action: string;
  resource: string;
  before: string;
  after: string;
  is_confirmed: boolean;
}

interface Listing<T> {
  items: T[];
  skipped: number;
  total: number;
  size: number;
}

interface Usage {
  bytes: number;
  segments: number;
  compacted: boolean;
  retention_ms: number | null;
  retention_bytes: number | null;
  segment_bytes: number;
  bound: number | null;
}

interface Topic {
  name: string;
  id: string;
  internal: boolean;
  partitions: number;
  replicas: number;
  troubled: number;
  usage: Usage | null;
}

interface TopicDetail {
  topic: Topic;
  configs: Record<string, string> | null;
  partitions: Listing<Partition>;
  /** By node. Each counts from its start, and has null if it does not answer. */
  traffic: Record<string, Traffic | null>;
}

interface Traffic {
  produced_bytes: number;
  produced_records: number;
  fetched_bytes: number;
}

interface Ends {
  start: number;
  end: number;
  durable: number;
  high_watermark: number;
  last_stable: number;
}

interface Trouble {
  fault: string;
  text: string;
}

interface Partition {
  index: number;
  leader: number | null;
  epoch: number;
  replicas: { node: number; in_sync: boolean; end: number | null }[];
  topic_id: string;
  here: boolean;
  /** The node whose replica the rest is of. */
  node: number | null;
  ends: Ends | null;
  bytes: number | null;
  segments: number | null;
  tier: Tier | null;
  troubles: Trouble[];
}

/** How a tiered partition is divided between the bucket and the disk. */
interface Tier {
  start: number;
  local_start: number;
  uploaded: number;
  upload_lag: number;
}

interface SpanPage {
  spans: Segment[];
  later: number | null;
}

interface RemoteTrace {
  times?: [number, number] | null;
  offset: number;
  url: string;
  span: [number, number];
  span_bytes: number;
  blocks: number;
  block: [number, number];
  block_bytes: [number, number];
}

/** A partition, as its pages know it. */
interface Place {
  topic: string;
  partition: Partition;
  path: string[];
  query: URLSearchParams;
}

interface Activity {
  written: number[];
  sent: number[];
  period_ms: number;
  disk_bytes: number;
  free_bytes: number;
  filling: number | null;
  full_in_seconds: number | null;
}

interface Mirror {
  name: string;
  from: string;
  is_stopped: boolean;
  partitions: number;
  lag_records: number;
  lag_ms: number;
  stopped: number;
  failing: number;
  has_trouble: boolean;
}

interface Overview {
  mirrors: Mirror[];
  node: number;
  cluster_id: string;
  nodes: {
    id: number;
    standing: string;
    rack: string | null;
    throttles: [number | null, number | null];
    listeners: Record<string, string>;
    leads: number;
    replicas: number;
    disk: { bytes: number; free_bytes: number } | null;
  }[];
  topics: number;
  partitions: number;
  alarms: string[];
  problems: (Trouble & { topic: string; partition: number })[];
  problem_count: number;
  data_dirs:
    | {
        path: string;
        is_offline: boolean;
        is_full: boolean;
        disk: { bytes: number; free_bytes: number } | null;
      }[]
    | null;
  bytes: number;
  bound: number;
  unbounded_topics: number;
  largest: Topic[];
  warnings: string[];
  quotas: [string, Record<string, string>][];
  quota_count: number;
  restorable: Restorable | null;
  activity: Activity | null;
}

interface Restorable {
  oldest: number | null;
  newest: number | null;
  age_ms: number | null;
  is_partial: boolean;
  lag_ms: number;
  window_ms: number;
  deleted: { name: string; last_point: number | null; is_purging: boolean }[];
  deleted_count: number;
}

interface Segment {
  base: number;
  end: number;
  bytes: number;
  active: boolean;
  why: string;
  due: boolean;
  damaged: boolean;
  first_time: number | null;
  is_first_time_sampled: boolean;
  last_time: number | null;
  index_entries: number;
  cached: number | null;
  bands: number[];
  estimated: boolean;
}

interface Strip {
  segments: Segment[];
  skipped: number;
  total: number;
  earlier: number | null;
  later: number | null;
}

interface Batch {
  position: number;
  bytes: number;
  base_offset: number;
  last_offset: number;
  records: number;
  codec: string;
  expanded: number | null;
  time: number | null;
  magic: number;
  epoch: number | null;
  producer: number | null;
  transactional: boolean;
  control: boolean;
  fault: string | null;
  indexed: number | null;
  time_indexed: number | null;
}

interface BatchPage {
  batches: Batch[];
  next: number | null;
  damage: string | null;
}

interface Excerpt {
  size: number;
  base64: string;
}

interface LogRecord {
  offset: number;
  time: number | null;
  key: Excerpt | null;
  value: Excerpt | null;
  headers: [Excerpt, Excerpt | null][];
  header_count: number;
  transaction: string | null;
}

interface RecordPage {
  records: LogRecord[];
  /** The `before` of the page before, and the `from` of the next. */
  earlier: number | null;
  next: number;
  more: boolean;
  omission: string | null;
}

interface SearchPlan {
  topic_id: string;
  partitions: number;
  likely: number[];
}

/** One step of a search in one partition. */
interface Matches {
  topic_id: string;
  /** The newest first. */
  records: LogRecord[];
  /** The `before` of the next step, or null after the last. */
  next: number | null;
  time: number | null;
  start: number;
  end: number;
  bytes: number;
  /** Why records could not be searched. */
  omissions: string[];
}

interface SegmentProbe {
  place: number;
  base: number;
  last_time: number | null;
}

interface Search {
  segment: number;
  segment_end: number;
  segment_bytes: number;
  entries: number;
  probes: { offset: number; position: number | null; time: number | null }[];
  scan_start: number;
  position: number;
  header_count: number;
  headers: {
    position: number;
    bytes: number;
    base_offset: number;
    last_offset: number;
    time: number | null;
  }[];
}

interface Trace {
  offset: number;
  segment_count: number;
  segments: SegmentProbe[];
  search: Search | null;
  record: number | null;
  remembered: boolean;
  sent: [number, number] | null;
}

interface TimeTrace {
  time: number;
  segment_count: number;
  segments: SegmentProbe[];
  search: Search | null;
  found: [number, number] | null;
}

interface Lookup {
  by_time: TimeTrace | null;
  by_offset: Trace | null;
  in_bucket: RemoteTrace | null;
}

interface Group {
  id: string;
  is_share_group: boolean;
  state: string;
  members: number;
  topics: string[];
  topic_count: number;
  offset: number | null;
  lag: number | null;
  uncommitted: number;
  lost: number;
  has_hidden_topics: boolean;
}

interface GroupPage {
  groups: Group[];
  next: string | null;
  partial: boolean;
}

interface InFlight {
  topic: string;
  partition: number;
  runs: {
    first: number;
    last: number;
    deliveries: number;
    holder: [string, number] | null;
    awaits_letter: boolean;
  }[];
  letter_trouble: string | null;
}

interface GroupDetail {
  group: Group;
  in_flight: InFlight[];
  positions: Listing<{
    topic: string;
    partition: number;
    offset: number | null;
    end: number | null;
    lag: number | null;
    lost: number;
  }>;
}

type Settings = Record<string, string | number>;
type Action = { do: string } & Record<string, unknown>;

interface Chip {
  offset: number | null;
  key: string;
  value: string | null;
}

interface Curve {
  log_bytes: number;
  lookups: number;
  points: { interval: number; index_bytes: number; scanned: number; probes: number }[];
}

interface Picture {
  id: string;
  settings: Settings;
  now: number;
  busy: boolean;
  full: boolean;
  waiting: Chip[];
  waiting_bytes: number;
  waited_ms: number;
  start: number;
  spans: { base: number; end: number; bytes: number }[];
  ends: Ends;
  segments: (Segment & { batches: Batch[] })[];
  records: Chip[];
  consumer: number;
  read: Chip[];
  notes: [number, string][];
  refusals: string[];
  lost: Chip[];
  trace: Trace | null;
  bucket_trace: RemoteTrace | null;
  curves: Record<string, Curve>;
}
