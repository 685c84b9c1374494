//! Describing, listing and altering configs.

pub(super) mod alter;
pub(super) mod describe;
mod edit;
mod scope;
mod values;

pub(super) use self::edit::ConfigEditor;
pub(super) use self::values::{DescribedConfig, of_topic};
