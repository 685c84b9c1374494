//! Cases that only chiplog is held to.

mod batch_order;
mod coordinators;
mod delayed_fetches;
mod frames;
mod limits;
mod quotas;
mod refusals;
mod restarts;
mod shares;
mod tiering;
