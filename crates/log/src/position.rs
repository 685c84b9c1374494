//! Places in files.

use std::{fmt, ops};

/// A distance in bytes from the start of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

impl ops::Add<usize> for Position {
    type Output = Self;

    fn add(self, bytes: usize) -> Self {
        Self(self.0.saturating_add(bytes as u64))
    }
}

impl Position {
    /// The bytes from here up to `end`. None if `end` comes first.
    pub(crate) fn until(self, end: Self) -> usize {
        end.0.saturating_sub(self.0) as usize
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
