//! A broker's log, on standard error.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chiplog_broker::internal::{CHANGES, LogControl};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// Returns the means to change the level later.
pub fn begin(format: LogFormat, level: LogLevel) -> LogControl {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => {
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
    };
    let (filter, handle) = reload::Layer::new(filter(level));
    tracing_subscriber::registry().with(filter).with(lines).init();
    FILTER.get_or_init(|| handle);
    IS_JSON.store(matches!(format, LogFormat::Json), Relaxed);
    LogControl { level, set_level }
}

fn set_level(level: Level) {
    // This fails only once the log is gone.
    let _ = FILTER.get().map(|handle| handle.reload(filter(level)));
}

fn filter(level: Level) -> Targets {
    // openraft logs every lost message. The broker itself logs the failures that matter.
    Targets::new()
        .with_default(level)
        .with_target("openraft", LevelFilter::OFF)
        .with_target(CHANGES, LevelFilter::INFO)
}

/// Whether every line on standard error must come from the log.
pub fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}
