//! What is in a program or a data file, as plain values and as a drawing.

mod dot;
mod state;
mod summary;

pub use state::StateSummary;
pub use summary::{
    DataSummary, MethodSummary, PartitionSummary, PortSummary, ProgramSummary, Region,
    WeightSummary,
};
