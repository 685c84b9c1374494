//! The embedded log: append, wait for the disk, and read from an offset.
//!
//! `cargo run --example log`

use chiplog_log::{Offset, Record, Store};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dir = tempfile::tempdir()?;

    let log = Store::open(&dir)?.log("orders", 0)?;
    log.append(["two lamps", "a chair"])?.wait()?; // on disk now; `.await` works too
    for record in log.read(Offset(0)) {
        println!("{}", String::from_utf8_lossy(&record?.value.unwrap_or_default()));
    }

    // Appends that nobody waits for in between share one sync.
    for customer in ["ada", "bo", "cy"] {
        log.append([Record::new("a table").key(customer).header("source", "shop")])?;
    }
    log.sync().wait()?;
    drop(log);

    let log = Store::open(&dir)?.log("orders", 0)?;
    let third = log.read(Offset(2)).next().ok_or("the record is gone")??;
    assert_eq!((third.key, log.ends().end), (Some("ada".into()), Offset(5)));
    Ok(())
}
