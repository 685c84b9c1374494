//! Sizes, spans and times as people type them.

use std::time::Duration;

use chiplog_client::Point;
use chiplog_record::{Codec, Timestamp};

pub fn size(text: &str) -> Result<usize, String> {
    let size = text
        .trim()
        .parse::<bytesize::ByteSize>()
        .ok()
        .and_then(|size| size.as_u64().try_into().ok());
    size.ok_or_else(|| "expected a size such as 500, 64KiB or 1GB".into())
}

/// Bytes in a second.
pub fn rate(text: &str) -> Result<usize, String> {
    size(text.trim().trim_end_matches("/s"))
}

/// A bare number is milliseconds, as everywhere in Kafka.
pub fn span(text: &str) -> Result<Duration, String> {
    let span = text
        .trim()
        .parse()
        .map(Duration::from_millis)
        .or_else(|_| humantime::parse_duration(text.trim()));
    span.map_err(|_| "expected a duration such as 5ms, 90s or 7d".into())
}

pub fn codec(text: &str) -> Result<Codec, String> {
    let found = Codec::ALL.iter().find(|codec| codec.name().eq_ignore_ascii_case(text));
    found.copied().ok_or_else(|| "expected none, gzip, snappy, lz4 or zstd".into())
}

pub fn point(text: &str) -> Result<Point, String> {
    match text.trim().to_lowercase().as_str() {
        "start" => Ok(Point::Start),
        "end" => Ok(Point::End),
        number if number.bytes().all(|byte| byte.is_ascii_digit()) => number.parse().map(Point::Offset).map_err(|e| format!("{e}")),
        _ => time(text.trim()).map(Point::Time).ok_or_else(|| {
            "expected start, end, an offset, a time such as 2026-01-31T08:00Z, or a duration before now such as 2h".into()
        }),
    }
}

pub fn moment(text: &str) -> Result<Timestamp, String> {
    let is_number = text.trim().bytes().all(|byte| byte.is_ascii_digit());
    time(text.trim()).filter(|_| !is_number).ok_or_else(|| {
        "expected a time such as 2026-01-31T08:00Z, or a duration before now such as 10m".into()
    })
}

/// A time without a zone is local.
fn time(text: &str) -> Option<Timestamp> {
    let local = || {
        text.parse::<jiff::civil::DateTime>()
            .ok()?
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .ok()
    };
    let exact = text.parse::<jiff::Timestamp>().ok().or_else(|| Some(local()?.timestamp()));
    let ago = || humantime::parse_duration(text.trim_end_matches("ago").trim()).ok();
    exact
        .map(|time| Timestamp(time.as_millisecond()))
        .or_else(|| Some(Timestamp::now().minus(ago()?)))
}

pub fn show_size(bytes: i64) -> String {
    bytesize::ByteSize::b(bytes.max(0) as u64).display().iec().to_string()
}

/// Milliseconds in the largest unit that divides them, as they could be typed.
pub fn show_span(millis: i64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| millis != 0 && millis % size == 0).unwrap_or((1, "ms"));
    format!("{}{unit}", millis / size)
}

pub fn show_time(time: Option<Timestamp>) -> String {
    let exact = |time: Timestamp| {
        jiff::Timestamp::from_millisecond(time.0).map_or(time.to_string(), |t| format!("{t:.3}"))
    };
    time.map_or("none".into(), exact)
}

/// Splits `NAME:PARTITIONS`. A name alone has one partition.
pub fn topic(text: &str) -> Result<(String, u32), String> {
    let (name, count) = text.split_once(':').unwrap_or((text, "1"));
    let count = count.trim().parse().or(Err("expected NAME:PARTITIONS, such as orders:3"))?;
    Ok((name.trim().into(), count))
}

/// Splits `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or_else(|| "expected KEY=VALUE".into())
}

/// Splits `KEY=VALUE`, and spells the value as Kafka does.
pub fn setting(text: &str) -> Result<(String, String), String> {
    pair(text).map(|(name, value)| (name.trim().into(), plain_number(name.trim(), &value)))
}

/// Turns `1GiB` or `7d` into a number, if the setting's name says what it counts. Anything else
/// is left for the broker to judge.
pub fn plain_number(name: &str, value: &str) -> String {
    let value = value.trim();
    let number = match name.rsplit('.').next() {
        _ if !value.ends_with(char::is_alphabetic) => None,
        Some("bytes" | "size" | "second") => size(value).ok().map(|bytes| bytes.to_string()),
        Some("ms") => span(value).ok().map(|span| span.as_millis().to_string()),
        _ => None,
    };
    number.unwrap_or_else(|| value.into())
}

#[test]
fn units_are_read_as_people_mean_them() {
    for (given, meant) in [
        ("a.bytes = 1GiB", "1073741824"),
        ("a.ms=7d", "604800000"),
        ("a.ms=-1", "-1"),
        ("a.bytes=1.5", "1.5"),
    ] {
        assert_eq!(setting(given).unwrap().1, meant);
    }
    assert_eq!(point("2026-01-31T08:00Z"), Ok(Point::Time(Timestamp(1_769_846_400_000))));
    assert_eq!(point("2026-01-31 09:00+01:00"), point("2026-01-31T08:00Z"));
    assert_eq!(point("20260131"), Ok(Point::Offset(20_260_131)));
    let before = Timestamp::now().minus(Duration::from_hours(2));
    assert!(
        matches!(point("2h ago"), Ok(Point::Time(time)) if time >= before && time.since(before).as_secs() < 3600)
    );
    assert!(point("-1").is_err() && point("").is_err());
}
