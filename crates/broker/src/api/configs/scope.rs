//! What a request's resource stands for, and the right that it takes.

use chiplog_cluster::{ConfigOwner, NodeId};
use chiplog_security::acl::Operation;
use chiplog_wire::Code;
use chiplog_wire::configs::{BROKER, CLIENT_METRICS, GROUP, LOGGERS, TOPIC};

use crate::api::{Call, Permit};
use crate::api_error::ApiError;

/// What configs are set on.
#[derive(Clone, PartialEq)]
pub(super) enum ConfigScope {
    Topic,
    /// All brokers. The configs go by the names of a broker's settings.
    Cluster,
    Own(ConfigOwner),
}

impl ConfigScope {
    /// The resource of this `kind` and `name`, if the client may do `operation` to it.
    pub fn authorize(
        call: Call<'_>,
        operation: Operation,
        kind: i8,
        name: &str,
    ) -> Result<(Self, Permit), ApiError> {
        let invalid = |reason: String| ApiError::new(Code::InvalidRequest, reason);
        let permit = match kind {
            TOPIC => call.topic(operation, name)?,
            GROUP => call.group(operation, name)?,
            BROKER | LOGGERS | CLIENT_METRICS => call.cluster(operation)?,
            _ => return Err(invalid(format!("{kind} is not a type of resource that has configs"))),
        };
        let node =
            || name.parse().map(NodeId).or(Err(invalid(format!("{name:?} is not a node id"))));
        let scope = match kind {
            TOPIC => Self::Topic,
            BROKER if name.is_empty() => Self::Cluster,
            BROKER => Self::Own(ConfigOwner::Broker(node()?)),
            LOGGERS => Self::Own(ConfigOwner::Loggers(node()?)),
            _ if name.is_empty() => return Err(invalid("the resource needs a name".into())),
            GROUP => Self::Own(ConfigOwner::Group(name.into())),
            _ => Self::Own(ConfigOwner::ClientMetrics(name.into())),
        };
        Ok((scope, permit))
    }
}
