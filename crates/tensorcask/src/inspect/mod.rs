//! Inspecting tensors: what is in them, how they differ, and what they look like.
//!
//! Each streams its tensors, reduces the pieces on all threads, and merges the results in order.

mod diff;
mod histogram;
mod numbers;
#[cfg(feature = "plot")]
mod plot;
mod stats;

pub use diff::{Comparison, Deviation, Diff, Suggestion, TensorDiff, diff};
pub use histogram::Histogram;
#[cfg(feature = "plot")]
pub use plot::{Plot, PlotColors, PlotKind};
pub use stats::{Stats, stats};
