//! Cases that only chiplog is held to.

mod coordinators;
mod frames;
mod limits;
mod refusals;
mod restarts;
mod setbacks;
