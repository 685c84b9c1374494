//! Checking clients against the ACLs.

use std::net::IpAddr;
use std::sync::Arc;

use chiplog_security::acl::{Asker, Operation, ResourceType};
use chiplog_wire::Code;

use crate::Settings;
use crate::limits::ClientWarnings;
use crate::metadata::MetadataCache;

pub(crate) struct Authorizer {
    settings: Arc<Settings>,
    metadata: Arc<MetadataCache>,
    warnings: Arc<ClientWarnings>,
}

/// A client that the ACLs apply to.
pub(crate) struct AclSubject {
    pub asker: Asker,
    warnings: Arc<ClientWarnings>,
}

impl Authorizer {
    pub fn new(
        settings: Arc<Settings>,
        metadata: Arc<MetadataCache>,
        warnings: Arc<ClientWarnings>,
    ) -> Self {
        Self { settings, metadata, warnings }
    }

    /// `None` for a super user, and for everyone while ACLs are off.
    pub fn subject(&self, principal: &str, host: IpAddr) -> Option<Arc<AclSubject>> {
        let asker = self.settings.security.asker(principal, host.to_canonical())?;
        Some(Arc::new(AclSubject { asker, warnings: self.warnings.clone() }))
    }

    pub fn allows(
        &self,
        subject: &AclSubject,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        self.metadata.load().metadata.access.acls.allow(&subject.asker, operation, kind, name)
    }

    /// Whether there is any resource of this `kind` to which `subject` may do `operation`.
    pub fn allows_some(
        &self,
        subject: &AclSubject,
        operation: Operation,
        kind: ResourceType,
    ) -> bool {
        self.metadata.load().metadata.access.acls.allow_some(&subject.asker, operation, kind)
    }
}

impl AclSubject {
    /// Logs a refusal as a client warning, and returns its error code.
    pub fn refuse(&self, operation: Operation, kind: ResourceType, name: &str) -> Code {
        let Asker { principal, host, .. } = &self.asker;
        self.warnings.warn(format_args!("{principal} at {host} may not {operation} {kind} {name}"));
        match kind {
            ResourceType::Topic => Code::TopicAuthorizationFailed,
            ResourceType::Group => Code::GroupAuthorizationFailed,
            ResourceType::TransactionalId => Code::TransactionalIdAuthorizationFailed,
            _ => Code::ClusterAuthorizationFailed,
        }
    }
}
