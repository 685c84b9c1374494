//! The `chiplog` binary, as a user runs it.

mod access;
mod adopt;
mod backup;
mod bench;
mod changes;
mod check;
mod cluster;
mod deletion;
mod disks;
mod dump;
mod export;
mod group;
mod kafka_settings;
mod properties;
mod records;
mod restore;
mod search;
mod serve;
mod specimens;
mod temporary;
mod topic;
mod verify;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

fn chiplog(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_chiplog"));
    command
        .args(args)
        .env_clear()
        .env("CHIPLOG_CONSOLE", "off")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// How a command ended.
#[derive(Debug)]
struct Ran {
    status: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

fn run(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.spawn().unwrap();
    // It may fail before it has read its input.
    let _ = child.stdin.take().unwrap().write_all(input);
    finish(child)
}

fn finish(child: Child) -> Ran {
    let output = child.wait_with_output().unwrap();
    Ran {
        status: output.status.code(),
        stdout: output.stdout,
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Ran {
    #[track_caller]
    fn ok(self) -> Vec<u8> {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
    }

    /// It ended with this status and one line that has all these words.
    #[track_caller]
    fn fails(&self, status: i32, words: &[&str]) {
        assert_eq!(
            (self.status, self.stderr.lines().count()),
            (Some(status), 1),
            "{}",
            self.stderr
        );
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{}", self.stderr);
    }
}

/// `archive` lacks its `.tar.gz`.
fn unpack(archive: &Path, into: &Path) {
    let file = File::open(archive.with_added_extension("tar.gz")).unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(file)).unpack(into).unwrap();
}

/// A running `chiplog serve`.
struct Server {
    child: Option<Child>,
    address: String,
    dir: TempDir,
}

impl Server {
    fn start() -> Self {
        Self::start_with(|_| ())
    }

    fn start_with(prepare: impl FnOnce(&mut Command)) -> Self {
        let mut server = Self::on(TempDir::new().unwrap());
        server.launch(prepare);
        server
    }

    /// One that has yet to be launched.
    fn on(dir: TempDir) -> Self {
        Self { child: None, address: "127.0.0.1:0".into(), dir }
    }

    /// The same, on the directory `inner` of an archive.
    fn on_unpacked(archive: &Path, inner: &str) -> Self {
        let (unpacked, dir) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        unpack(archive, unpacked.path());
        fs::rename(unpacked.path().join(inner), &dir).unwrap();
        Self::on(dir)
    }

    /// Runs a command on its files, with the directory as the first argument.
    fn on_files(&self, command: &str, rest: &[&str]) -> Ran {
        run(chiplog(&[command, self.dir()]).args(rest), b"")
    }

    fn launch(&mut self, prepare: impl FnOnce(&mut Command)) {
        let mut command =
            chiplog(&["serve", "--json", "--listen", &self.address, "--data-dir", self.dir()]);
        prepare(&mut command);
        self.spawn(&mut command);
    }

    /// Returns what it prints once it serves.
    fn spawn(&mut self, command: &mut Command) -> Value {
        let (mut child, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let Ok(started) = serde_json::from_str::<Value>(&line) else {
            panic!("{:?}", finish(child))
        };
        (self.address, self.child) = (started["address"].as_str().unwrap().into(), Some(child));
        started
    }

    fn dir(&self) -> &str {
        self.dir.path().to_str().unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = chiplog(&line.split(' ').collect::<Vec<_>>());
        command.args(["-b", &self.address]);
        command
    }

    fn run(&self, line: &str, input: &[u8]) -> Ran {
        run(&mut self.command(line), input)
    }

    fn stop(&mut self, signal: Signal) -> Ran {
        let child = self.child.take().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        finish(child)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.child.is_some() {
            self.stop(Signal::KILL);
        }
    }
}
