//! Results to standard output, messages to standard error, with control characters escaped.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use chiplog_log::inspect::Progress;
use chiplog_record::Escaped;
use indicatif::{ProgressBar, ProgressStyle};

/// Prints a message to standard error. A failed write is ignored.
pub fn say(message: impl Display) {
    let message = Escaped(message.to_string());
    if super::logging::is_json() {
        tracing::info!("{message}");
    } else {
        // In one write, so that the lines of several processes do not mix.
        let _ = io::stderr().write_all(format!("{message}\n").as_bytes());
    }
}

/// `count` and `noun`, in the plural unless there is one.
pub fn counted<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

/// A bar for `total` bytes. It is shown only on a terminal.
pub fn progress_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {bytes} of {total_bytes}, {bytes_per_sec}");
    style.map_or_else(|_| ProgressBar::hidden(), |style| ProgressBar::new(total).with_style(style))
}

/// The same for `total` things, which `noun` names.
pub fn counting_bar(total: u64, noun: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{bar:30}} {{pos}} of {{len}} {noun}"));
    style.map_or_else(|_| ProgressBar::hidden(), |style| ProgressBar::new(total).with_style(style))
}

/// Runs `work`, and shows its progress in a bar.
pub fn with_progress<T>(work: impl FnOnce(Progress<'_>) -> T) -> T {
    let bar = progress_bar(0);
    let outcome = work(&|done, total| {
        bar.update(|state| _ = (state.set_len(total), state.set_pos(done)));
        // What comes next may be printed before the work is over.
        if done == total {
            bar.finish_and_clear();
        }
    });
    bar.finish_and_clear();
    outcome
}

pub struct Output {
    writer: BufWriter<StdoutLock<'static>>,
    is_terminal: bool,
}

impl Output {
    pub fn new() -> Self {
        let stdout = io::stdout();
        Self {
            is_terminal: stdout.is_terminal(),
            writer: BufWriter::with_capacity(64 << 10, stdout.lock()),
        }
    }

    /// Bytes of a record: exact for a pipe or a file, escaped for a terminal.
    pub fn data(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_terminal {
            write!(self.writer, "{}", Escaped(bytes))
        } else {
            self.writer.write_all(bytes)
        }
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        self.writer.write_all(b"\n")
    }

    /// A line for people to read.
    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.writer, "{}", Escaped(text.to_string().trim_end()))
    }

    /// A line of JSON.
    pub fn json(&mut self, value: &impl serde::Serialize) -> io::Result<()> {
        if !self.is_terminal {
            serde_json::to_writer(&mut self.writer, value)?;
            return self.end_line();
        }
        // JSON escapes only the first 32 control characters by itself.
        for c in serde_json::to_string(value)?.chars() {
            match Escaped::<&str>::hides(c) {
                true => write!(self.writer, "\\u{:04x}", u32::from(c))?,
                false => write!(self.writer, "{c}")?,
            }
        }
        self.end_line()
    }

    /// Tells what a command has done, either as a result in JSON or as a message.
    pub fn report_result(
        &mut self,
        as_json: bool,
        result: &serde_json::Value,
        message: impl Display,
    ) -> io::Result<()> {
        if as_json {
            return self.json(result);
        }
        say(message);
        Ok(())
    }

    /// Rows in columns that are as wide as they need to be.
    pub fn table<const N: usize>(
        &mut self,
        head: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> io::Result<()> {
        let rows: Vec<_> = [head.map(String::from)].into_iter().chain(rows).collect();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; N] = std::array::from_fn(width);
        rows.iter().try_for_each(|row| {
            self.line(
                row.iter()
                    .zip(widths)
                    .map(|(cell, width)| format!("{cell:width$}  "))
                    .collect::<String>(),
            )
        })
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}
