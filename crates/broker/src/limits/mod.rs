//! What keeps some clients from taking all that there is. `settings/limits.rs` has the numbers.

mod account;
mod allowance;
mod backlog;
mod connections;
mod quotas;
mod turns;
mod warnings;

pub(crate) use self::account::QuotaAccount;
pub(crate) use self::allowance::Allowance;
pub(crate) use self::backlog::ReplyBacklog;
pub(crate) use self::connections::ConnectionLimiter;
pub(crate) use self::quotas::{Admission, ClientQuotas};
pub(crate) use self::turns::Turns;
pub(crate) use self::warnings::ClientWarnings;
