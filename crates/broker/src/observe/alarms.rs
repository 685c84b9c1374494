//! What can be wrong with a node as a whole, and needs its operator.
//!
//! A row of [`ALARMS`] is a line of the console's overview and a sample of `chiplog_alarm`.

use chiplog_log::DeletionWait;

use crate::node::Node;

/// Says what is wrong and what to do, if anything is wrong. Every user of the console may read
/// that, so it names no topic or group.
type Check = fn(&Node) -> Option<String>;

const ALARMS: &[(&str, Check)] = &[
    ("clock_jumped", |node| waiting(node, |wait| matches!(wait, DeletionWait::ClockJumped { .. }))),
    ("restored", |node| waiting(node, |wait| *wait == DeletionWait::Restored)),
];

/// Every alarm's name, and its text if it is raised.
pub(super) fn check(node: &Node) -> impl Iterator<Item = (&'static str, Option<String>)> {
    ALARMS.iter().map(|(name, check)| (*name, check(node)))
}

fn waiting(node: &Node, is_meant: fn(&DeletionWait) -> bool) -> Option<String> {
    let wait = node.store.deletion_waits().into_iter().find(is_meant)?;
    Some(format!("{wait}; {}", wait.advice()))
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
