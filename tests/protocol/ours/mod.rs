//! Cases that only chiplog is held to.

mod coordinators;
mod frames;
mod refusals;
mod restarts;
