//! What a limiter enforces. Times are in milliseconds.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub length: u64,
    pub limit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    pub windows: Vec<Window>,
    /// 0 for none.
    pub block_duration: u64,
}

impl Policy {
    pub fn longest_window(&self) -> u64 {
        self.windows.iter().map(|window| window.length).max().unwrap_or(0)
    }
}

/// The format in which a limiter writes to Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    SortedSet,
    Compact,
}
