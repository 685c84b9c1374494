//! The requests of share groups.

pub(super) mod acknowledge;
pub(super) mod fetch;
pub(super) mod groups;
pub(super) mod offsets;
mod session;
