//! Restoring from a bucket in a directory. `interop/` has clusters, transactions and an S3 server.

mod cluster;
mod topic;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Ran, Server, chiplog, run};

pub struct Bucket(pub TempDir);

impl Bucket {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.0.path().display())
    }

    /// It makes a point only when it starts or stops, or when a command asks for one.
    fn launch(&self, server: &mut Server) {
        server.launch(|command| {
            command.args(["--bucket", &self.url()]);
            command.args(["--set=remote.restore.point.interval.ms=3600000"]);
            command.args(["--set=offsets.topic.num.partitions=2"]);
            command.args(["--set=log.cleaner.backoff.ms=50"]);
        });
    }

    /// Its points leave the window at once, and it sweeps every second.
    fn launch_in_haste(&self, server: &mut Server) {
        server.launch(|command| {
            command.args(["--bucket", &self.url(), "--set=remote.restore.window.ms=0"]);
            command.arg("--set=remote.log.manager.sweep.interval.ms=1000");
            command.arg("--set=remote.restore.point.interval.ms=100");
            command.arg("--set=log.retention.check.interval.ms=50");
        });
    }

    fn serve(&self) -> Server {
        let mut server = Server::on(TempDir::new().unwrap());
        self.launch(&mut server);
        server
    }

    pub fn restore(&self, flags: &[&str]) -> Ran {
        run(chiplog(&["restore", "--bucket", &self.url()]).args(flags), b"")
    }

    /// A running broker on a restored directory, which must be without fault.
    fn restored(&self, flags: &[&str]) -> Server {
        let mut server = Server::on(TempDir::new().unwrap());
        self.restore(&[&["--data-dir", server.dir()], flags].concat()).ok();
        server.on_files("verify", &[]).ok();
        self.launch(&mut server);
        server
    }

    /// The time of the newest point, as `--at` takes it.
    fn newest(&self) -> String {
        let listed = String::from_utf8(self.restore(&["--list"]).ok()).unwrap();
        listed.lines().last().unwrap().split(' ').next().unwrap().into()
    }

    /// Stops the broker, and returns the time of the point that this makes.
    fn stop(&self, server: &mut Server) -> String {
        assert_eq!(server.stop(Signal::TERM).status, Some(0));
        self.newest()
    }

    /// Every object, with its bytes.
    fn objects(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        fn within(path: &Path) -> Vec<(PathBuf, Vec<u8>)> {
            match path.read_dir() {
                Ok(entries) => entries.flat_map(|entry| within(&entry.unwrap().path())).collect(),
                Err(_) => Vec::from_iter(fs::read(path).map(|bytes| (path.into(), bytes))),
            }
        }
        within(self.0.path()).into_iter().collect()
    }

    fn objects_in(&self, directory: &str) -> Vec<PathBuf> {
        let directory = self.0.path().join(directory);
        self.objects().into_keys().filter(|path| path.starts_with(&directory)).collect()
    }

    fn objects_with(&self, text: &str) -> Vec<PathBuf> {
        let all = self.objects().into_iter();
        all.filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains(text))
            .map(|it| it.0)
            .collect()
    }

    fn has(&self, text: &str) -> bool {
        !self.objects_with(text).is_empty()
    }
}

impl Server {
    #[track_caller]
    fn values(&self, topic: &str) -> String {
        String::from_utf8(self.run(&format!("consume {topic} --to end"), b"").ok()).unwrap()
    }

    /// The same, or `None` if records were deleted while they were being read.
    fn values_if_stable(&self, topic: &str) -> Option<String> {
        let ran = self.run(&format!("consume {topic} --to end"), b"");
        (!ran.stderr.contains("no longer in the log")).then(|| String::from_utf8(ran.ok()).unwrap())
    }
}
