//! Turning files and standard input into records.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes, BytesMut};
use chiplog_client::NewRecord;

use super::{CliError, Result, json};

const READ_BYTES: usize = 256 << 10;
/// By default, no broker accepts a larger request.
const LONGEST_LINE: usize = 100 << 20;
const BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum InputFormat {
    /// Each line, without its line ending, is a record's value
    Lines,
    /// Like lines, but carriage returns and a byte order mark stay in the value
    Raw,
    /// Each line is a JSON object with a value, and optionally a key, headers and a timestamp
    Json,
}

/// How a line becomes a record.
pub struct LineSyntax {
    pub format: InputFormat,
    pub key_separator: Option<String>,
    pub keeps_partitions: bool,
    /// For records that have no key of their own.
    pub key: Option<Bytes>,
    /// Added to every record.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// A file, or standard input.
pub struct InputSource {
    name: String,
    path: Option<PathBuf>,
    /// Unknown for a pipe or a terminal.
    pub size: Option<u64>,
}

/// The records that one read completed, each with the number of its line.
pub struct ParsedLines {
    source: String,
    pub records: Vec<(u64, NewRecord)>,
}

impl ParsedLines {
    /// Names a line in a message.
    pub fn locate(&self, number: u64) -> String {
        format!("{}, line {number}", self.source)
    }
}

impl InputSource {
    /// Checks every path now, so that a wrong name is found before anything is sent.
    pub fn find_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        if paths.is_empty() {
            Ok(vec![Self::find(Path::new("-"))?])
        } else {
            paths.iter().map(|path| Self::find(path)).collect()
        }
    }

    fn find(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { name: "standard input".into(), path: None, size: None });
        }
        let source = Self { name: path.display().to_string(), path: Some(path.into()), size: None };
        let size = path.metadata().and_then(|metadata| match metadata {
            _ if metadata.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            // Opening a named pipe twice would disturb its writer.
            _ if metadata.is_file() => File::open(path).map(|_| Some(metadata.len())),
            _ => Ok(None),
        });
        Ok(Self { size: size.map_err(|error| source.unreadable(&error))?, ..source })
    }

    fn unreadable(&self, error: &io::Error) -> CliError {
        CliError::new(format!("cannot read {}: {error}", self.name))
    }

    /// After each read, hands `take` the records that are complete and the number of bytes read.
    /// What comes before a bad line is handed over too.
    pub fn read(
        self,
        syntax: &LineSyntax,
        mut take: impl FnMut(ParsedLines, usize) -> Result<()>,
    ) -> Result<()> {
        let mut reader: Box<dyn Read> = match &self.path {
            Some(path) => Box::new(File::open(path).map_err(|error| self.unreadable(&error))?),
            None => Box::new(io::stdin()),
        };
        let (mut pending, mut number) = (BytesMut::new(), 0u64);
        loop {
            let held = pending.len();
            pending.resize(held + READ_BYTES, 0);
            let read = match reader.read(&mut pending[held..]) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    return Err(self.unreadable(&error));
                }
                read => read.ok(),
            };
            pending.truncate(held + read.unwrap_or(0));
            let ended = read == Some(0);
            let whole = memchr::memrchr(b'\n', &pending[held..]).map_or(0, |last| held + last + 1);
            let mut lines = pending.split_to(if ended { held } else { whole }).freeze();

            let mut records = Vec::new();
            let mut parsed = if pending.len() > LONGEST_LINE {
                Err("the next line is longer than 100 MiB".into())
            } else {
                Ok(())
            };
            while !lines.is_empty() && parsed.is_ok() {
                let line = lines
                    .split_to(memchr::memchr(b'\n', &lines).map_or(lines.len(), |end| end + 1));
                number += 1;
                parsed = syntax
                    .parse(line, number == 1)
                    .map(|record| records.extend(record.map(|record| (number, record))));
            }
            take(ParsedLines { source: self.name.clone(), records }, read.unwrap_or(0))?;
            parsed.map_err(|reason: String| {
                CliError::new(format!("{}, line {number}: {reason}", self.name))
            })?;
            if ended {
                return Ok(());
            }
        }
    }
}

impl LineSyntax {
    /// `line` has its newline, unless it is a last line without one.
    fn parse(
        &self,
        mut line: Bytes,
        is_first: bool,
    ) -> std::result::Result<Option<NewRecord>, String> {
        let tidy = self.format != InputFormat::Raw;
        if tidy && is_first {
            if matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) && line.contains(&0) {
                return Err(
                    "the input is UTF-16; save it as UTF-8, or use --format raw to send its bytes"
                        .into(),
                );
            }
            if !line.ends_with(b"\n") && line.trim_ascii_end().contains(&b'\r') {
                return Err(
                    "the input has carriage returns and no line feed; save it with LF or CRLF, or use --format raw to send its bytes"
                        .into(),
                );
            }
            line.advance(if line.starts_with(BOM) { BOM.len() } else { 0 });
            if line.is_empty() {
                return Ok(None);
            }
        }
        let ending =
            if tidy && line.ends_with(b"\r\n") { 2 } else { usize::from(line.ends_with(b"\n")) };
        line.truncate(line.len() - ending);

        let mut record = NewRecord::default();
        match (self.format, &self.key_separator) {
            // An empty line can be a value, but it is no object and has no key.
            (InputFormat::Json, _) if line.trim_ascii().is_empty() => return Ok(None),
            (_, Some(separator))
                if line.trim_ascii().is_empty() && !separator.trim().is_empty()
                    || line.is_empty() =>
            {
                return Ok(None);
            }
            (InputFormat::Json, _) => record = json::parse(&line, self.keeps_partitions)?,
            (_, Some(separator)) => {
                let at = memchr::memmem::find(&line, separator.as_bytes());
                record.key = Some(line.split_to(
                    at.ok_or_else(|| format!("the line has no {separator:?} after its key"))?,
                ));
                record.value = Some(line.split_off(separator.len()));
            }
            (_, None) => record.value = Some(line),
        }
        record.key = record.key.or_else(|| self.key.clone());
        record.headers.extend_from_slice(&self.headers);
        Ok(Some(record))
    }
}
