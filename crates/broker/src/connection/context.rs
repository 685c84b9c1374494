//! What all client connections share.

use std::sync::Arc;

use chiplog_wire::Budget;

use super::login::LoginContext;
use crate::Settings;
use crate::api::Dispatcher;
use crate::limits::{ClientQuotas, ClientWarnings, ReplyBacklog};
use crate::meters::BrokerMeters;
use crate::node::LocalNode;

pub(crate) struct ConnectionContext {
    pub settings: Arc<Settings>,
    pub node: Arc<LocalNode>,
    pub logins: LoginContext,
    pub dispatcher: Dispatcher,
    /// The memory for large requests.
    pub budget: Arc<Budget>,
    /// The memory for large replies.
    pub backlog: ReplyBacklog,
    pub quotas: Arc<ClientQuotas>,
    pub warnings: Arc<ClientWarnings>,
    pub meters: Arc<BrokerMeters>,
}
