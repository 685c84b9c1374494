//! `/metrics`, in Prometheus's text format.

use std::fmt::{Display, Write};

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use chiplog_broker::observe::{Fault, Lag, Metrics};
use chiplog_log::meters::{self, Distribution, Meters};

use crate::access::{self, Peer};
use crate::app::Shared;
use crate::refusal::Refusal;

const FAULTS: [(Fault, &str); 6] = [
    (Fault::Failed, "failed"),
    (Fault::Offline, "offline"),
    (Fault::BelowMinInSync, "below_min_in_sync"),
    (Fault::UnderReplicated, "under_replicated"),
    (Fault::CleanerFailing, "cleaner_failing"),
    (Fault::LongTransaction, "long_transaction"),
];

/// Anyone gets the sums. The names of topics and groups are only for some.
pub(crate) async fn serve(
    State(app): Shared,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let reader = access::scraper(&app, &headers, &peer).await?;
    let _turn = app.scraping.lock().await;
    let (all, mut page) = (app.observer.metrics(reader.as_ref()).await?, Page::default());
    page.of_requests(&all);
    page.of_cluster(&all);
    page.of_storage(&all);
    page.of_names(&all);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.text))
}

type Labels<'a> = [(&'static str, &'a str)];

#[derive(Default)]
struct Page {
    text: String,
    /// That of the family which is being written.
    name: &'static str,
}

impl Page {
    fn of_requests(&mut self, all: &Metrics) {
        self.gauge("connections", "Open connections of clients.").one(all.connections);
        self.counter("appended_bytes_total", "Bytes appended to logs.")
            .one(all.totals.appended_bytes);
        self.counter(
            "sent_bytes_total",
            "Bytes sent to clients and followers, by sendfile or through memory.",
        );
        self.sample("", &[("by", "sendfile")], all.totals.direct_bytes);
        self.sample("", &[("by", "copy")], all.totals.copied_bytes);
        self.counter("requests_total", "Requests that were answered.");
        all.requests.iter().for_each(|(api, taken)| self.sample("", &[("api", api)], taken.count));
        self.counter(
            "request_errors_total",
            "Error codes in answers, one for each partition or other item.",
        );
        for (api, error, count) in &all.errors {
            self.sample("", &[("api", api), ("error", error)], count);
        }
        let help =
            "From reading a request until its answer is ready, with any wait that it asks for.";
        self.family("request_duration_seconds", "histogram", help);
        all.requests.iter().for_each(|(api, taken)| self.histogram(&[("api", api)], taken));
    }

    fn of_cluster(&mut self, all: &Metrics) {
        self.gauge("build_info", "Always 1.").sample(
            "",
            &[("version", env!("CARGO_PKG_VERSION"))],
            1,
        );
        self.gauge("ready", "Whether this node serves clients.").one(u8::from(all.is_ready));
        self.gauge("nodes", "Nodes in the cluster.").one(all.nodes);
        self.gauge("live_nodes", "Nodes that may lead and be in sync.").one(all.live_nodes);
        self.gauge("replicas", "Replicas on this node.").one(all.replicas);
        self.gauge("leaders", "Partitions that this node leads.").one(all.leaders);
        self.gauge("troubled_partitions", "Partitions that have a fault, as this node sees them.");
        for (fault, name) in FAULTS {
            self.sample("", &[("fault", name)], all.faults.get(&fault).unwrap_or(&0));
        }
        let help = "The greatest lag in one topic of a group that this node coordinates.";
        self.gauge("greatest_lag_records", help).one(all.greatest_lag);
        self.gauge("greatest_lag_incomplete", "Whether that leaves out a group or a partition.")
            .one(u8::from(!all.is_lag_complete));
        self.gauge("alarm", "Whether this node needs its operator, for each reason.");
        for &(name, is_raised) in &all.alarms {
            self.sample("", &[("alarm", name)], u8::from(is_raised));
        }
    }

    fn of_storage(&mut self, all: &Metrics) {
        self.gauge("log_bytes", "The size of all segments.").one(all.bytes);
        self.gauge("segments", "Segments on this node.").one(all.segments);
        self.gauge("disk_bytes", "The size of the data directory's disk.")
            .one(all.totals.disk_bytes);
        self.gauge("disk_free_bytes", "What is free of it.").one(all.totals.free_bytes);
        let is_full = meters::is_full(&all.store);
        self.gauge("disk_full", "Whether writes are refused for lack of room.")
            .one(u8::from(is_full));
        let own = Meters::of(&all.store);
        self.family("sync_duration_seconds", "histogram", "The syncs that writers wait for.");
        self.histogram(&[], &own.syncs.get());
        for (name, counter, help) in [
            (
                "retention_deleted_bytes_total",
                &own.deleted_bytes,
                "Bytes of segments that retention deleted.",
            ),
            (
                "compaction_passes_total",
                &own.compactions,
                "Passes of compaction, over all partitions.",
            ),
            (
                "compaction_replaced_bytes_total",
                &own.replaced_bytes,
                "Bytes of segments that compaction replaced.",
            ),
            (
                "compaction_written_bytes_total",
                &own.rewritten_bytes,
                "Bytes that it put in their place.",
            ),
            (
                "cleaner_failures_total",
                &own.cleaning_failures,
                "Failures of retention or compaction.",
            ),
            ("scrub_read_bytes_total", &own.scrubbed_bytes, "Bytes that the scrub checked."),
            ("scrub_faults_total", &own.scrub_faults, "Faults that it found."),
            ("scrub_passes_total", &own.scrubs, "Passes that it finished."),
        ] {
            self.counter(name, help).one(counter.get());
        }
    }

    fn of_names(&mut self, all: &Metrics) {
        self.gauge("topic_bytes", "The size of a topic's segments on this node.");
        for (topic, usage) in all.topics.iter().filter_map(|t| Some((t, t.usage.as_ref()?))) {
            self.sample("", &[("topic", &topic.name)], usage.bytes);
        }
        self.gauge(
            "topic_in_sync_replicas",
            "The fewest replicas that any of a topic's partitions has in sync.",
        );
        all.topics
            .iter()
            .for_each(|topic| self.sample("", &[("topic", &topic.name)], topic.in_sync));
        self.gauge(
            "group_lag_records",
            "Offsets between what a group has committed and a topic's high watermarks.",
        );
        self.of_lags(all, |lag| lag.records);
        self.gauge("group_lag_incomplete", "Whether that leaves out a partition of the topic.");
        self.of_lags(all, |lag| Some((!lag.is_complete()).into()));
        self.gauge("group_uncommitted_partitions", "Partitions in which a group has no commit.");
        self.of_lags(all, |lag| lag.uncommitted_partitions.try_into().ok());
        self.gauge("group_uncommitted_records", "Offsets that those partitions hold.");
        self.of_lags(all, |lag| Some(lag.uncommitted_records));
    }

    fn of_lags(&mut self, all: &Metrics, figure: impl Fn(&Lag) -> Option<i64>) {
        for ((group, topic), lag) in &all.lags {
            if let Some(figure) = figure(lag) {
                self.sample("", &[("group", group), ("topic", topic)], figure);
            }
        }
    }

    fn gauge(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family(name, "gauge", help)
    }

    fn counter(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.family(name, "counter", help)
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        let _ = writeln!(self.text, "# HELP chiplog_{name} {help}\n# TYPE chiplog_{name} {kind}");
        self.name = name;
        self
    }

    fn histogram(&mut self, labels: &Labels<'_>, taken: &Distribution) {
        let bounds =
            taken.within.iter().map(|(bound, count)| (bound.as_secs_f64().to_string(), *count));
        for (bound, count) in bounds.chain([("+Inf".into(), taken.count)]) {
            self.sample("_bucket", &[labels, &[("le", &bound)]].concat(), count);
        }
        self.sample("_sum", labels, taken.sum.as_secs_f64());
        self.sample("_count", labels, taken.count);
    }

    fn one(&mut self, value: impl Display) {
        self.sample("", &[], value);
    }

    fn sample(&mut self, suffix: &str, labels: &Labels<'_>, value: impl Display) {
        let _ = write!(self.text, "chiplog_{}{suffix}", self.name);
        for (place, (name, text)) in labels.iter().enumerate() {
            let text = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            let _ = write!(self.text, "{}{name}=\"{text}\"", if place == 0 { '{' } else { ',' });
        }
        let _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}
