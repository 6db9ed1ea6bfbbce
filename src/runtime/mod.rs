//! How futures are run, and where time comes from.

pub mod clock;
pub mod executor;
