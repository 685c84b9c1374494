//! Choosing a restore point by its time.

use std::time::{Duration, UNIX_EPOCH};

use chiplog_bucket::{Error, PointId, PointKind, PointListing, Result};
use chiplog_log::Timestamp;

/// A time that is further ahead is taken for a mistake, and not for a clock that differs.
const AHEAD: Duration = Duration::from_mins(1);
/// The end of the year 9999.
const LATEST: i64 = 253_402_300_799_999;

/// In the form that `--at` takes.
pub fn show_time(Timestamp(millis): Timestamp) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(millis.clamp(0, LATEST) as u64);
    humantime::format_rfc3339_millis(time).to_string()
}

/// Drops the deltas whose full point a sweep has deleted.
pub fn usable(points: &[PointId]) -> &[PointId] {
    &points[points.iter().position(|point| point.kind != PointKind::Delta).unwrap_or(0)..]
}

/// The last point that was made by the time `at`, or the newest. The listing is that of the prefix at `url`.
pub fn choose(
    listing: &PointListing,
    url: &str,
    at: Option<Timestamp>,
    now: Timestamp,
) -> Result<PointId> {
    let points = usable(&listing.points);
    let newest = points.last().map(|newest| show_time(newest.time));
    let chosen = points.iter().rfind(|point| at.is_none_or(|at| point.time <= at));
    let is_too_late = at.is_none_or(|at| points.last().is_none_or(|newest| at > newest.time));
    Err(Error::Refused(match (chosen, newest, &listing.later_format, at) {
        (_, newest, Some(url), _) if is_too_late => format!(
            "{url} has a later format than this release reads; use the release that wrote it{}",
            newest.map_or(String::new(), |time| format!(", or go back with --at {time}"))
        ),
        (_, None, ..) => format!("{url} has no restore point; check the bucket and the prefix"),
        (_, Some(newest), _, Some(at)) if at > now.plus(AHEAD) => {
            format!(
                "{} is in the future; the newest restore point is that of {newest}",
                show_time(at)
            )
        }
        (Some(&chosen), ..) => return Ok(chosen),
        (None, _, _, at) => format!(
            "{} is before the window; the oldest restore point is that of {}",
            show_time(at.unwrap_or(now)),
            show_time(points[0].time)
        ),
    }))
}

/// The points to try if `bad` cannot be used: its neighbours, and then ever fewer of the others.
pub(super) fn alternatives(points: &[PointId], bad: PointId) -> Vec<PointId> {
    let mut others = Vec::from_iter(usable(points).iter().copied().filter(|&point| point != bad));
    others.sort_by_key(|point| point.time.0.abs_diff(bad.time.0));
    let is_tried = |&(rank, _): &(usize, PointId)| rank < 16 || rank.is_power_of_two();
    others.into_iter().enumerate().filter(is_tried).map(|(_, point)| point).collect()
}
