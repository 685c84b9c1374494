//! What a node may do with the bucket. The broker decides when, and so does the simulation.

mod coverage;
mod registry;
mod seed;
mod writer;

pub use self::coverage::Coverage;
pub use self::registry::ClusterRegistry;
pub(crate) use self::seed::Planter;
pub use self::writer::HistoryWriter;
