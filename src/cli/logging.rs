//! A broker's log, on standard error.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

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

pub fn begin(format: LogFormat, level: LogLevel) {
    let level = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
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
    // openraft logs every lost message. The broker itself logs the failures that matter.
    let filter = Targets::new()
        .with_default(level)
        .with_target("openraft", LevelFilter::OFF)
        .with_target(chiplog_broker::internal::CHANGES, LevelFilter::INFO);
    tracing_subscriber::registry().with(lines).with(filter).init();
    IS_JSON.store(matches!(format, LogFormat::Json), Relaxed);
}

/// Whether every line on standard error must come from the log.
pub fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}
