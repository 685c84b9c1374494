//! The embedded log under tokio: many tasks write, and one follows the log as it grows.
//!
//! `cargo run --example log_async`

use chiplog_log::{Error, Log, Start, Store};
use tokio::task::JoinSet;

const WRITERS: usize = 100;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;
    let log = Store::open(&dir)?.log("events", 0)?;
    let follower = tokio::spawn(follow(log.clone()));

    // All that wait at the same time share one sync, and none blocks a thread.
    let mut writers = JoinSet::new();
    for writer in 0..WRITERS {
        let log = log.clone();
        writers.spawn(async move { log.append([format!("hello from {writer}")])?.await });
    }
    for written in writers.join_all().await {
        written?;
    }

    let seen = follower.await??;
    assert!((0..WRITERS).all(|writer| seen.contains(&format!("hello from {writer}"))));
    println!("followed {} records, from {:?} on", seen.len(), seen[0]);
    Ok(())
}

async fn follow(log: Log) -> Result<Vec<String>, Error> {
    let (mut reader, mut seen) = (log.read(Start::Oldest), Vec::new());
    while seen.len() < WRITERS {
        reader.arrival().await?;
        for record in &mut reader {
            seen.push(String::from_utf8_lossy(&record?.value.unwrap_or_default()).into_owned());
        }
    }
    Ok(seen)
}
