//! The majority's clock. No I/O.

use std::time::Duration;

use chiplog_log::Timestamp;

/// Clocks that are no further apart agree.
pub const CLOCK_TOLERANCE: Duration = Duration::from_mins(5);

/// The time by a majority of so many `nodes`, if the clocks that were read have one that agrees.
/// A majority has reached it, and no minority can move it beyond the tolerance.
pub(crate) fn majority_time(mut read: Vec<Timestamp>, nodes: usize) -> Option<Timestamp> {
    read.sort();
    let mut majorities = read.windows(nodes / 2 + 1).rev();
    majorities.find(|all| all[all.len() - 1].since(all[0]) <= CLOCK_TOLERANCE).map(|all| all[0])
}

#[test]
fn a_minority_of_wrong_clocks_decides_nothing() {
    const DAY: i64 = 86_400_000;
    let time = |read: &[i64], nodes| {
        majority_time(read.iter().copied().map(Timestamp).collect(), nodes).map(|time| time.0)
    };
    assert_eq!(time(&[DAY, DAY + 7, DAY + 2], 3), Some(DAY + 2));
    assert_eq!(time(&[DAY, 31 * DAY, DAY + 2], 3), Some(DAY));
    assert_eq!(time(&[DAY, 0, DAY + 2], 3), Some(DAY));
    assert_eq!(time(&[DAY, 31 * DAY], 3), None);
    assert_eq!(time(&[31 * DAY, DAY, 31 * DAY, DAY], 5), None);
    assert_eq!(time(&[DAY], 3), None);
}
