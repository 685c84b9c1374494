//! The configs that admin requests may set on anything other than a topic, and their checks.

pub(crate) mod broker;
pub(crate) mod client_metrics;
pub(crate) mod group;
pub(crate) mod loggers;
