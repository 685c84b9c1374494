//! Every metric family, with its help text.

use chiplog_broker::observe::{BucketMetrics, Fault, Lag, Metrics, MirrorFacts, TopicMeters};
use chiplog_log::internal::meters::Counter;

use super::exposition::Exposition;

const FAULTS: [(Fault, &str); 6] = [
    (Fault::Failed, "failed"),
    (Fault::Offline, "offline"),
    (Fault::BelowMinInSync, "below_min_in_sync"),
    (Fault::UnderReplicated, "under_replicated"),
    (Fault::CleanerFailing, "cleaner_failing"),
    (Fault::LongTransaction, "long_transaction"),
];

pub(super) fn render(all: &Metrics) -> String {
    let mut out = Exposition::default();
    write_requests(&mut out, all);
    write_cluster(&mut out, all);
    write_storage(&mut out, all);
    all.bucket.iter().for_each(|bucket| write_bucket(&mut out, bucket));
    write_mirrors(&mut out, &all.mirrors);
    write_share_groups(&mut out, all);
    write_topics_and_groups(&mut out, all);
    out.finish()
}

fn write_mirrors(out: &mut Exposition, mirrors: &[MirrorFacts]) {
    let mut family = |name, kind, help, value: fn(&MirrorFacts) -> f64| {
        out.family(name, kind, help);
        mirrors.iter().for_each(|it| out.sample("", &[("mirror", &it.name)], value(it)));
    };
    let help = "Offsets by which the partitions that this node leads are behind their source.";
    family("mirror_lag_records", "gauge", help, |it| it.lag_records as f64);
    let help = "The longest time since one of those partitions had all records of its source.";
    family("mirror_lag_seconds", "gauge", help, |it| it.lag_ms as f64 / 1000.0);
    let help = "1 if a fetch fails on this node, or if topics, configs, ACLs or offsets cannot be followed.";
    family("mirror_failing", "gauge", help, |it| u8::from(it.failing > 0 || it.has_trouble).into());
    let help = "Bytes that this node has fetched from the source.";
    family("mirror_fetched_bytes_total", "counter", help, |it| it.fetched_bytes as f64);
}

fn write_share_groups(out: &mut Exposition, Metrics { shares, share_sessions, .. }: &Metrics) {
    out.gauge("share_sessions", "The share sessions on this node.").value(share_sessions);
    out.counter("share_delivered_records_total", "Deliveries to the consumers of share groups.")
        .value(shares.delivered.get());
    out.counter("share_ended_deliveries_total", "Those deliveries that have ended in this way.");
    for (way, count) in [
        ("accepted", &shares.accepted),
        ("released", &shares.released),
        ("rejected", &shares.rejected),
        ("expired", &shares.expired),
    ] {
        out.sample("", &[("outcome", way)], count.get());
    }
    out.counter("share_dead_letters_total", "The dead letters that were written.")
        .value(shares.letters.get());
}

fn write_requests(out: &mut Exposition, all: &Metrics) {
    out.gauge("connections", "Open client connections.").value(all.connections);
    out.counter("appended_bytes_total", "Bytes appended to logs.").value(all.totals.appended_bytes);
    out.counter(
        "sent_bytes_total",
        "Bytes sent to clients and followers, by sendfile or through memory.",
    );
    out.sample("", &[("by", "sendfile")], all.totals.direct_bytes);
    out.sample("", &[("by", "copy")], all.totals.copied_bytes);
    out.counter("requests_total", "Requests that were answered.");
    all.requests
        .iter()
        .for_each(|(api, durations)| out.sample("", &[("api", api)], durations.count));
    out.counter(
        "request_errors_total",
        "Error codes in responses, counted once for each partition or other item.",
    );
    for (api, error, count) in &all.errors {
        out.sample("", &[("api", api), ("error", error)], count);
    }
    out.counter("throttled_seconds_total", "Time for which quotas have held connections back.");
    for (quota, time) in &all.throttled {
        out.sample("", &[("quota", quota)], time.as_secs_f64());
    }
    out.counter(
        "follower_read_bytes_total",
        "Bytes that consumers have read from followers on this node.",
    )
    .value(all.follower_read_bytes);
    out.counter("copied_bytes_total", "Bytes sent to replicas that are outside the ISR.")
        .value(all.copied_bytes);
    let help = "Time from reading a request until its response is ready, including any wait that the request asks for.";
    out.family("request_duration_seconds", "histogram", help);
    all.requests.iter().for_each(|(api, durations)| out.histogram(&[("api", api)], durations));
}

fn write_cluster(out: &mut Exposition, all: &Metrics) {
    out.gauge("build_info", "Always 1. The label has chiplog's version.").sample(
        "",
        &[("version", env!("CARGO_PKG_VERSION"))],
        1,
    );
    out.gauge("ready", "1 if this node serves clients.").value(u8::from(all.is_ready));
    out.gauge("nodes", "Nodes in the cluster.").value(all.nodes);
    out.gauge("live_nodes", "Unfenced nodes, which may lead partitions and be in an ISR.")
        .value(all.live_nodes);
    out.gauge(
        "rack_critical_partitions",
        "Partitions that would take no writes without this rack.",
    );
    for (rack, risk) in &all.rack_risks {
        out.sample("", &[("rack", rack)], risk.partitions);
    }
    out.gauge(
        "rack_critical_for_controller",
        "1 if the other racks have no majority of the voters.",
    );
    for (rack, risk) in &all.rack_risks {
        out.sample("", &[("rack", rack)], u8::from(risk.stops_controller));
    }
    out.gauge("replicas", "Replicas on this node.").value(all.replicas);
    out.gauge("leaders", "Partitions that this node leads.").value(all.leaders);
    out.gauge("troubled_partitions", "Partitions that have a fault, as this node sees them.");
    for (fault, name) in FAULTS {
        out.sample("", &[("fault", name)], all.faults.get(&fault).unwrap_or(&0));
    }
    let help =
        "The largest consumer lag in any one topic, among the groups that this node coordinates.";
    out.gauge("greatest_lag_records", help).value(all.greatest_lag);
    out.gauge(
        "greatest_lag_incomplete",
        "1 if chiplog_greatest_lag_records leaves out a group or a partition.",
    )
    .value(u8::from(!all.is_lag_complete));
    out.gauge("alarm", "1 if the alarm is raised, and this node needs its operator.");
    for &(name, is_raised) in &all.alarms {
        out.sample("", &[("alarm", name)], u8::from(is_raised));
    }
}

fn write_storage(out: &mut Exposition, all: &Metrics) {
    out.gauge("log_bytes", "The size of all segments on this node.").value(all.bytes);
    out.gauge("segments", "Segments on this node.").value(all.segments);
    out.gauge("disk_bytes", "The size of the data directories' disks.")
        .value(all.totals.disk_bytes);
    out.gauge("disk_free_bytes", "Free space on the data directories' disks.")
        .value(all.totals.free_bytes);
    out.gauge("disk_full", "1 if writes are refused because a disk is full.")
        .value(u8::from(all.dirs.is_any_full()));
    write_dirs(out, all);
    let own = all.dirs.meters();
    out.family(
        "sync_duration_seconds",
        "histogram",
        "Duration of the disk syncs that writes wait for.",
    );
    out.histogram(&[], &own.syncs.get());
    for (name, counter, help) in [
        (
            "retention_deleted_bytes_total",
            &own.deleted_bytes,
            "Bytes of segments that retention deleted.",
        ),
        (
            "compaction_passes_total",
            &own.compactions,
            "Compaction passes, summed over all partitions.",
        ),
        (
            "compaction_replaced_bytes_total",
            &own.replaced_bytes,
            "Bytes of segments that compaction replaced.",
        ),
        (
            "compaction_written_bytes_total",
            &own.rewritten_bytes,
            "Bytes of new segments that compaction wrote.",
        ),
        ("cleaner_failures_total", &own.cleaning_failures, "Failures of retention or compaction."),
        ("scrub_read_bytes_total", &own.scrubbed_bytes, "Bytes that the scrub checked."),
        ("scrub_faults_total", &own.scrub_faults, "Faults that the scrub found."),
        ("scrub_passes_total", &own.scrubs, "Passes that the scrub finished."),
    ] {
        out.counter(name, help).value(counter.get());
    }
}

/// A directory's label is its place in `log.dirs`, because a reader without rights may see no path.
fn write_dirs(out: &mut Exposition, all: &Metrics) {
    let families = [
        ("log_dir_offline", "1 if the data directory is offline."),
        ("log_dir_disk_bytes", "The size of the data directory's disk."),
        ("log_dir_free_bytes", "Free space on the data directory's disk."),
    ];
    for (family, (name, help)) in families.into_iter().enumerate() {
        out.gauge(name, help);
        for (place, dir) in all.data_dirs.iter().enumerate() {
            let sizes = dir.disk.map(|disk| (disk.bytes, disk.free_bytes)).unzip();
            let value = [Some(dir.is_offline.into()), sizes.0, sizes.1][family];
            value.iter().for_each(|&value| out.sample("", &[("dir", &place.to_string())], value));
        }
    }
    out.gauge(
        "moving_replicas",
        "Replicas that are being moved to another data directory of this node.",
    )
    .value(all.moving_replicas);
}

fn write_bucket(out: &mut Exposition, bucket: &BucketMetrics) {
    let families = [
        ("bucket_requests_total", "Requests to the bucket, without the client's own retries."),
        ("bucket_failures_total", "Requests to the bucket that failed or timed out."),
        ("bucket_bytes_total", "Bytes that were written to the bucket, or read from it."),
    ];
    for (place, (name, help)) in families.into_iter().enumerate() {
        out.counter(name, help);
        for (action, counts) in &bucket.actions {
            out.sample("", &[("action", action)], counts[place]);
        }
    }
    out.gauge("bucket_cache_bytes", "The memory that downloads take.").value(bucket.cache_bytes);
    let help = "Records of the tiered partitions that this node leads, which the bucket does not have yet.";
    out.gauge("bucket_upload_lag_records", help).value(bucket.upload_lag);
    let help = "Records of the partitions that this node leads, which only the bucket has.";
    out.gauge("bucket_only_records", help).value(bucket.remote_records);
    out.gauge(
        "restore_point_age_seconds",
        "The age of the newest restore point. It also grows while nothing changes.",
    );
    bucket.point_age.iter().for_each(|age| out.value(age.as_secs_f64()));
    out.gauge(
        "restore_point_lag_seconds",
        "How long ago the bucket was last known to have everything.",
    );
    bucket.point_lag.iter().for_each(|lag| out.value(lag.as_secs_f64()));
}

fn write_topics_and_groups(out: &mut Exposition, all: &Metrics) {
    out.gauge("topic_bytes", "The size of a topic's segments on this node.");
    for (topic, usage) in all.topics.iter().filter_map(|t| Some((t, t.usage.as_ref()?))) {
        out.sample("", &[("topic", &topic.name)], usage.bytes);
    }
    out.counter(
        "topic_produced_bytes_total",
        "Bytes that producers have written to a topic through this node.",
    );
    write_traffic(out, all, |meters| &meters.produced_bytes);
    out.counter(
        "topic_produced_records_total",
        "Records that producers have written to a topic through this node.",
    );
    write_traffic(out, all, |meters| &meters.produced_records);
    out.counter(
        "topic_fetched_bytes_total",
        "Bytes of a topic that this node has given to consumers.",
    );
    write_traffic(out, all, |meters| &meters.fetched_bytes);
    out.gauge("topic_in_sync_replicas", "The size of the smallest ISR among a topic's partitions.");
    all.topics.iter().for_each(|topic| out.sample("", &[("topic", &topic.name)], topic.in_sync));
    out.gauge(
        "group_lag_records",
        "Consumer lag: the distance from a group's committed offsets to a topic's high watermarks.",
    );
    write_lags(out, all, |lag| lag.records);
    out.gauge(
        "group_lag_incomplete",
        "1 if chiplog_group_lag_records leaves out a partition of the topic.",
    );
    write_lags(out, all, |lag| Some((!lag.is_complete()).into()));
    out.gauge(
        "group_uncommitted_partitions",
        "Partitions in which a group has no committed offset.",
    );
    write_lags(out, all, |lag| lag.uncommitted_partitions.try_into().ok());
    out.gauge(
        "group_uncommitted_records",
        "Offsets held by the partitions in which a group has no committed offset.",
    );
    write_lags(out, all, |lag| Some(lag.uncommitted_records));
}

/// Traffic tells as much as a size does, so it is for the same readers.
fn write_traffic(out: &mut Exposition, all: &Metrics, counter: fn(&TopicMeters) -> &Counter) {
    for topic in all.topics.iter().filter(|topic| topic.usage.is_some()) {
        out.sample("", &[("topic", &topic.name)], counter(&topic.meters).get());
    }
}

fn write_lags(out: &mut Exposition, all: &Metrics, figure: impl Fn(&Lag) -> Option<i64>) {
    for ((group, topic), lag) in &all.lags {
        if let Some(figure) = figure(lag) {
            out.sample("", &[("group", group), ("topic", topic)], figure);
        }
    }
}
