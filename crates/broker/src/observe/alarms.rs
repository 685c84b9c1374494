//! What can be wrong with a node as a whole, and needs its operator.
//!
//! A row of [`ALARMS`] is a line of the console's overview and a sample of `chiplog_alarm`.

use chiplog_cluster::CLOCK_TOLERANCE;
use chiplog_log::{DeletionWait, Timestamp};

use crate::node::Node;

/// Says what is wrong and what to do, if anything is wrong. Every user of the console may read
/// that, so it names no topic or group.
type Check = fn(&Node) -> Option<String>;

const ALARMS: &[(&str, Check)] = &[
    ("clock_jumped", |node| waiting(node, |wait| matches!(wait, DeletionWait::ClockJumped { .. }))),
    ("restored", |node| waiting(node, |wait| *wait == DeletionWait::Restored)),
    ("clocks_differ", clocks_differ),
    ("settings_differ", |node| node.topic_defaults.differences(&node.topics.load().metadata)),
    ("stale_leader", stale_leader),
    ("records_set_aside", records_set_aside),
];

/// Every alarm's name, and its text if it is raised.
pub(super) fn check(node: &Node) -> impl Iterator<Item = (&'static str, Option<String>)> {
    ALARMS.iter().map(|(name, check)| (*name, check(node)))
}

fn waiting(node: &Node, is_meant: fn(&DeletionWait) -> bool) -> Option<String> {
    let wait = node.store.deletion_waits().into_iter().find(is_meant)?;
    Some(format!("{wait}; {}", wait.advice()))
}

fn clocks_differ(node: &Node) -> Option<String> {
    let is_agreeing = node.topics.load().metadata.nodes.0.len() > 1 && node.member.lease().holds();
    let (own, agreed) = (Timestamp::now(), node.store.time());
    let is_off = own.since(agreed).max(agreed.since(own)) > CLOCK_TOLERANCE;
    (is_agreeing && (is_off || !node.member.has_agreed_time()))
        .then(|| "this node's clock is not that of a majority of the nodes; set the clocks".into())
}

fn stale_leader(node: &Node) -> Option<String> {
    let topics = node.topics.load();
    let count = topics.metadata.partitions().filter(|(.., p)| p.disputed_by.is_some()).count();
    (count > 0).then(|| {
        format!(
            "{count} partitions are stopped, because their leader lacked committed records; `kafka-leader-election --election-type unclean` elects the replica that has them"
        )
    })
}

fn records_set_aside(node: &Node) -> Option<String> {
    let topics = node.topics.load();
    let count = topics.shared().filter(|(.., r)| r.is_ok_and(|r| r.has_set_aside())).count();
    (count > 0).then(|| {
        format!(
            "{count} partitions have lost records that may have been acknowledged; this node's log names the files that keep them"
        )
    })
}

#[test]
fn each_alarm_has_an_alert_and_a_row_in_the_manual() {
    let docs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let read = |name| std::fs::read_to_string(docs.join(name)).unwrap();
    for (name, _) in ALARMS {
        assert!(
            read("alerts.yml").contains(&format!("chiplog_alarm{{alarm=\"{name}\"}}")),
            "{name}"
        );
        assert!(read("monitoring.md").contains(&format!("\n| {name} |")), "{name}");
    }
}
