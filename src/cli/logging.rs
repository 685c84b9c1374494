//! A broker's log, on standard error.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn begin(format: Format) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => {
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
    };
    // It reports each message that is lost. What matters of that, the broker says itself.
    let filter =
        Targets::new().with_default(LevelFilter::INFO).with_target("openraft", LevelFilter::OFF);
    tracing_subscriber::registry().with(lines).with(filter).init();
    IS_JSON.store(matches!(format, Format::Json), Relaxed);
}

/// Whether every line on standard error must come from the log.
pub fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}
