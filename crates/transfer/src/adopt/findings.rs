//! What stands in the way of an adoption, and what the operator should know of one.

use std::collections::BTreeMap;

use chiplog_log::internal::transfer::{Directory, KRAFT};

use super::AdoptOptions;
use super::broker::KafkaBroker;
use crate::kraft::{KraftImage, UnsupportedKind};
use crate::{Error, Result, some_of};

#[derive(Default)]
pub(super) struct Findings {
    /// What keeps clients out under Kafka, and will not here.
    access_control: Vec<String>,
    /// The partitions or topics that have records which are not here, by the reason for that.
    elsewhere: BTreeMap<String, Vec<String>>,
    /// The partitions with records that the metadata does not know.
    unknown: Vec<String>,
    pub not_carried: Vec<String>,
    pub notes: Vec<String>,
}

/// Each with its name, and whether it is access control.
const UNSUPPORTED: [(UnsupportedKind, &str, bool); 5] = [
    (UnsupportedKind::DelegationToken, "delegation token", true),
    (UnsupportedKind::Quota, "client quota", false),
    (UnsupportedKind::GroupConfig, "group config", false),
    (UnsupportedKind::MetricsSubscription, "client metrics config", false),
    (UnsupportedKind::UnknownRecord, "unknown kind of metadata record", false),
];

impl Findings {
    /// `reason` is printed after the names of the partitions or topics.
    pub fn add_elsewhere(&mut self, what: impl ToString, reason: impl ToString) {
        self.elsewhere.entry(reason.to_string()).or_default().push(what.to_string());
    }

    pub fn add_unknown(&mut self, partition: impl ToString) {
        self.unknown.push(partition.to_string());
    }

    /// Records the findings that are not about one topic.
    pub fn inspect_cluster(
        &mut self,
        image: &KraftImage,
        broker: &KafkaBroker,
        options: &AdoptOptions,
    ) -> Result<()> {
        let directory = broker.first();
        let setting = |name| options.settings.as_ref()?.get(name).map(|value| value.trim());
        let (node, named) = (directory.node_id(), setting("node.id").or(setting("broker.id")));
        if let Some(other) =
            named.filter(|id| id.parse().is_ok_and(|id: i32| id >= 0 && id != node))
        {
            return Err(Error::Refused(format!(
                "the --config file is for node {other}, but this directory belongs to node {node}; pass the server.properties of node {node}"
            )));
        } else if setting("log.cleaner.enable").is_some_and(|on| on.eq_ignore_ascii_case("false")) {
            self.notes.push(
                "Kafka ran with log.cleaner.enable=false. Unless chiplog is started with that setting too, it compacts every topic that has cleanup.policy=compact.".into(),
            );
        }
        for (kind, name, is_access_control) in UNSUPPORTED {
            let list =
                if is_access_control { &mut self.access_control } else { &mut self.not_carried };
            match image.count(kind) {
                0 => {}
                1 => list.push(format!("1 {name}")),
                count => list.push(format!("{count} {name}s")),
            }
        }
        if !image.quotas.is_empty() {
            let count = image.quotas.len();
            self.notes.push(format!(
                "The client quotas ({count}) are carried over. `chiplog quota list` shows them."
            ));
        }
        self.inspect_access(image, directory, options);
        if image.brokers.len() > 1 && !options.whole_cluster {
            self.notes.push(
                "Whether this broker was in the ISR was read from the metadata log, which may be out of date. If other brokers kept running after this broker stopped, adopt the broker that stopped last instead.".into(),
            );
        }
        let mut others = broker.other_directories()?;
        let deleted = others.extract_if(.., |name| name.ends_with("-delete")).count();
        if deleted > 0 {
            self.notes.push(format!(
                "The first start will delete the directories that Kafka was already deleting ({deleted})."
            ));
        }
        others.retain(|name| name != KRAFT);
        if !others.is_empty() {
            self.notes.push(format!(
                "These directories stay on the disk, but chiplog does not serve them: {}.",
                some_of(&others)
            ));
        }
        Ok(())
    }

    /// Users and ACLs are carried over, but take effect only with the settings in `server.properties`.
    fn inspect_access(
        &mut self,
        image: &KraftImage,
        directory: &Directory,
        options: &AdoptOptions,
    ) {
        let setting = |name| {
            Some(options.settings.as_ref()?.get(name)?.trim()).filter(|value| !value.is_empty())
        };
        let listeners = image.brokers.get(&directory.node_id()).into_iter().flatten();
        let secured =
            listeners.filter(|listener| listener.is_secured && setting("listeners").is_none());
        self.access_control.extend(secured.map(|l| format!("TLS or SASL on listener {}", l.name)));
        if image.brokers.is_empty() {
            let has_scram = setting("sasl.enabled.mechanisms")
                .is_some_and(|all| all.to_uppercase().contains("SCRAM"));
            self.access_control.extend(has_scram.then(|| "users in ZooKeeper".into()));
            self.access_control
                .extend(setting("authorizer.class.name").map(|_| "ACLs in ZooKeeper".into()));
        }
        let (users, acls) = (image.users.len(), image.acls.len());
        if users + acls > 0 && options.drop_access_control {
            self.access_control.push(format!("the SCRAM users ({users}) and the ACLs ({acls})"));
        } else if users + acls > 0 {
            self.notes.push(format!(
                "The SCRAM users ({users}) and the ACLs ({acls}) are carried over. For them to take effect, start chiplog with Kafka's settings for the listeners, the authorizer and super.users."
            ));
        }
    }

    /// What is not carried over, and the notes. Fails if there is something that `options` do not allow.
    pub fn finish(self, options: &AdoptOptions) -> Result<(Vec<String>, Vec<String>)> {
        let Self { access_control, elsewhere, unknown, mut not_carried, notes } = self;
        let elsewhere =
            Vec::from_iter(elsewhere.iter().map(|(why, all)| format!("{} {why}", some_of(all))));
        let mut refusals = Vec::new();
        if !access_control.is_empty() && !options.drop_access_control {
            refusals.push(format!(
                "Kafka controls access with {}, and this protection would be lost; to keep a listener's TLS or SASL, pass --config with the server.properties that defines the listeners; to adopt without Kafka's access control, users and ACLs, pass --drop-access-control",
                access_control.join(", ")
            ));
        }
        if !elsewhere.is_empty() && !options.take_what_is_here {
            refusals.push(format!(
                "not all records are in this directory: {}; give all of the broker's log directories, adopt every broker with --whole-cluster, use Kafka to move the missing records into this directory, or pass --take-what-is-here to adopt without them",
                elsewhere.join("; ")
            ));
        }
        if !unknown.is_empty() && !options.take_what_is_here {
            refusals.push(format!(
                "Kafka's metadata does not know these partitions, which contain records: {}; if their topics were deleted just before Kafka stopped, pass --take-what-is-here to set the partitions aside; otherwise the metadata log has lost its end, so pass --metadata-dir with a complete copy, such as a controller's",
                some_of(&unknown)
            ));
        } else if !unknown.is_empty() {
            let names = unknown.join(", ");
            not_carried.push(format!(
                "partitions that Kafka's metadata does not know, which are set aside: {names}"
            ));
        }
        if !refusals.is_empty() {
            return Err(Error::Refused(refusals.join("; also, ")));
        }
        let access_control =
            access_control.into_iter().map(|what| format!("access control: {what}"));
        let elsewhere = elsewhere
            .into_iter()
            .map(|what| format!("records that are not in this directory: {what}"));
        Ok((access_control.chain(elsewhere).chain(not_carried).collect(), notes))
    }
}
