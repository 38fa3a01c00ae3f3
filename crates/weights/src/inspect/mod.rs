//! What is in a program or a data file, as plain values and as a drawing.

mod dot;
mod summary;

pub use summary::{
    DataSummary, MethodSummary, PartitionSummary, PortSummary, ProgramSummary, Region,
    WeightSummary,
};
