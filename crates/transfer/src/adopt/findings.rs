//! What stands in the way of an adoption, and what the operator should know of one.

use std::collections::BTreeMap;

use chiplog_log::transfer::{Directory, KRAFT};

use super::Options;
use crate::kraft::{Image, Other};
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
const OTHERS: [(Other, &str, bool); 5] = [
    (Other::DelegationToken, "delegation token", true),
    (Other::Quota, "client quota", false),
    (Other::GroupConfig, "group config", false),
    (Other::MetricsSubscription, "client metrics config", false),
    (Other::UnknownRecord, "unknown kind of metadata record", false),
];

impl Findings {
    /// `reason` goes on from the names of the partitions or topics.
    pub fn lives_elsewhere(&mut self, what: impl ToString, reason: impl ToString) {
        self.elsewhere.entry(reason.to_string()).or_default().push(what.to_string());
    }

    pub fn is_unknown(&mut self, partition: impl ToString) {
        self.unknown.push(partition.to_string());
    }

    /// Notes all that is not about one topic.
    pub fn look_at(
        &mut self,
        image: &Image,
        directory: &Directory,
        options: &Options,
    ) -> Result<()> {
        let setting = |name| options.settings.as_ref()?.get(name).map(|value| value.trim());
        let (node, named) = (directory.node_id(), setting("node.id").or(setting("broker.id")));
        if let Some(other) =
            named.filter(|id| id.parse().is_ok_and(|id: i32| id >= 0 && id != node))
        {
            return Err(Error::Refused(format!(
                "--config has the settings of node {other}, and this is the directory of node {node}"
            )));
        } else if setting("log.cleaner.enable").is_some_and(|on| on.eq_ignore_ascii_case("false")) {
            self.notes.push(
                "Kafka had log.cleaner.enable=false. Without that, chiplog compacts every topic with cleanup.policy=compact.".into(),
            );
        }
        for (kind, name, is_access_control) in OTHERS {
            let list =
                if is_access_control { &mut self.access_control } else { &mut self.not_carried };
            match image.count(kind) {
                0 => {}
                1 => list.push(format!("1 {name}")),
                count => list.push(format!("{count} {name}s")),
            }
        }
        self.look_at_access(image, directory, options);
        if image.brokers.len() > 1 {
            self.notes.push(
                "Whether this broker was in sync is judged by the metadata as it was found. If other brokers ran on after this one, adopt the one that stopped last.".into(),
            );
        }
        let mut others = directory.other_directories()?;
        let deleted = others.extract_if(.., |name| name.ends_with("-delete")).count();
        if deleted > 0 {
            self.notes.push(format!(
                "Directories that Kafka was deleting go at the first start: {deleted}."
            ));
        }
        others.retain(|name| name != KRAFT);
        if !others.is_empty() {
            self.notes
                .push(format!("These stay on the disk, and are not served: {}.", some_of(&others)));
        }
        Ok(())
    }

    /// Users and rules are carried over, but only `server.properties` puts them to use.
    fn look_at_access(&mut self, image: &Image, directory: &Directory, options: &Options) {
        let setting = |name| {
            Some(options.settings.as_ref()?.get(name)?.trim()).filter(|value| !value.is_empty())
        };
        let listeners = image.brokers.get(&directory.node_id()).into_iter().flatten();
        let secured =
            listeners.filter(|listener| listener.is_secured && setting("listeners").is_none());
        self.access_control
            .extend(secured.map(|l| format!("TLS or logins on listener {}", l.name)));
        if image.brokers.is_empty() {
            let has_scram = setting("sasl.enabled.mechanisms")
                .is_some_and(|all| all.to_uppercase().contains("SCRAM"));
            self.access_control.extend(has_scram.then(|| "users in ZooKeeper".into()));
            self.access_control
                .extend(setting("authorizer.class.name").map(|_| "ACLs in ZooKeeper".into()));
        }
        let (users, rules) = (image.users.len(), image.rules.len());
        if users + rules > 0 && options.drop_access_control {
            self.access_control.push(format!("the SCRAM users ({users}) and the ACLs ({rules})"));
        } else if users + rules > 0 {
            self.notes.push(format!(
                "The SCRAM users ({users}) and the ACLs ({rules}) are carried over. Serve it with Kafka's listeners, authorizer and super.users."
            ));
        }
    }

    /// What is not carried over, and the notes. Fails if there is something that `options` do not allow.
    pub fn conclude(self, options: &Options) -> Result<(Vec<String>, Vec<String>)> {
        let Self { access_control, elsewhere, unknown, mut not_carried, notes } = self;
        let elsewhere =
            Vec::from_iter(elsewhere.iter().map(|(why, all)| format!("{} {why}", some_of(all))));
        let mut refusals = Vec::new();
        if !access_control.is_empty() && !options.drop_access_control {
            refusals.push(format!(
                "Kafka controls access with {}, and that would be lost; pass --config with its server.properties if that has the listeners, or --drop-access-control to do without",
                access_control.join(", ")
            ));
        }
        if !elsewhere.is_empty() && !options.take_what_is_here {
            refusals.push(format!(
                "not all records are in this directory: {}; bring them here with Kafka, or pass --take-what-is-here to do without them",
                elsewhere.join("; ")
            ));
        }
        if !unknown.is_empty() && !options.take_what_is_here {
            refusals.push(format!(
                "Kafka's metadata does not know {}, so they were just deleted, or its log has lost its end; name a whole one with --metadata-dir, or pass --take-what-is-here to set them aside",
                some_of(&unknown)
            ));
        } else if !unknown.is_empty() {
            let names = unknown.join(", ");
            not_carried.push(format!("records of no known topic, which are set aside: {names}"));
        }
        if !refusals.is_empty() {
            return Err(Error::Refused(refusals.join("; also, ")));
        }
        let access_control =
            access_control.into_iter().map(|what| format!("access control: {what}"));
        let elsewhere =
            elsewhere.into_iter().map(|what| format!("records that are not here: {what}"));
        Ok((access_control.chain(elsewhere).chain(not_carried).collect(), notes))
    }
}
