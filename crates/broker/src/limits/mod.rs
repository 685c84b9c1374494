//! What keeps some clients from taking all that there is. `settings/bounds.rs` has the numbers.

mod backlog;
mod complaints;
mod door;
mod turns;

pub(crate) use self::backlog::Backlog;
pub(crate) use self::complaints::Complaints;
pub(crate) use self::door::Door;
pub(crate) use self::turns::Turns;
