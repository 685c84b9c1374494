//! One user's rights, together with the snapshot of the metadata that they are checked against.

use std::sync::Arc;

use chiplog_security::acl::{Asker, Operation, ResourceType};

use super::Unseen;
use crate::inquiry::Rights;
use crate::metadata::{TopicSnapshot, Topics};

#[derive(Clone)]
pub(super) struct Viewer {
    pub topics: Arc<Topics>,
    /// Set if the ACLs apply to the user.
    pub asker: Option<Asker>,
}

impl Viewer {
    /// The user whose [`rights`](Self::rights) another node has sent.
    pub fn with_rights(topics: Arc<Topics>, rights: Rights) -> Self {
        let asker = rights.map(|(principal, host, allow_if_no_acl_found)| Asker {
            principal,
            host,
            allow_if_no_acl_found,
        });
        Self { topics, asker }
    }

    pub fn rights(&self) -> Rights {
        self.asker
            .as_ref()
            .map(|asker| (asker.principal.clone(), asker.host, asker.allow_if_no_acl_found))
    }

    pub fn may(&self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        let acls = &self.topics.metadata.access.acls;
        self.asker.as_ref().is_none_or(|asker| acls.allow(asker, operation, kind, name))
    }

    pub fn check(
        &self,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<(), Unseen> {
        match &self.asker {
            Some(Asker { principal, .. }) if !self.may(operation, kind, name) => {
                Err(Unseen::Denied(format!("{principal} may not {operation} {kind} {name}")))
            }
            _ => Ok(()),
        }
    }

    /// Whether the user may know the topic's sizes and retention.
    pub fn sees_storage(&self, topic: &str) -> bool {
        self.may(Operation::DescribeConfigs, ResourceType::Topic, topic)
    }

    pub fn visible_topics(&self) -> impl Iterator<Item = &Arc<TopicSnapshot>> {
        self.topics
            .iter()
            .filter(|topic| self.may(Operation::Describe, ResourceType::Topic, &topic.name))
    }

    /// The check comes first, so that a refusal does not tell whether the topic exists.
    pub fn topic(&self, operation: Operation, name: &str) -> Result<&Arc<TopicSnapshot>, Unseen> {
        self.check(operation, ResourceType::Topic, name)?;
        self.topics.named(name).map_err(|_| Unseen::Missing(format!("there is no topic {name}")))
    }
}
