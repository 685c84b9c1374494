//! What keeps some clients from taking all that there is. `settings/limits.rs` has the numbers.

mod backlog;
mod connections;
mod turns;
mod warnings;

pub(crate) use self::backlog::ReplyBacklog;
pub(crate) use self::connections::ConnectionLimiter;
pub(crate) use self::turns::Turns;
pub(crate) use self::warnings::ClientWarnings;
