//! `chiplog topic describe --why`.

use chiplog_wire::client::{Client, Topic};
use chiplog_wire::why::Kept;
use serde_json::json;

use crate::cli::output::{Output, say};
use crate::cli::units::show_size;
use crate::cli::{Failure, Result};

/// For the partitions that are `named`, or all.
pub async fn print(
    client: &mut Client,
    mut topic: Topic,
    named: &[i32],
    as_json: bool,
    out: &mut Output,
) -> Result<()> {
    let mut rows = Vec::new();
    for partition in topic.select(named)? {
        if topic.require(partition)?.leader.is_none() {
            say(format!("Partition {partition} is offline, and is left out."));
            continue;
        }
        let silent =
            || Failure::new("this broker does not say why it keeps a segment; only chiplog does");
        for Kept { base, end, bytes, why } in
            client.segments(&mut topic, partition).await?.ok_or_else(silent)?
        {
            if as_json {
                out.json(&json!({
                    "topic": topic.name.as_str(),
                    "partition": partition,
                    "base": base,
                    "end": end,
                    "bytes": bytes,
                    "why": why,
                }))?;
            } else {
                rows.push([
                    partition.to_string(),
                    base.to_string(),
                    end.to_string(),
                    show_size(bytes),
                    why,
                ]);
            }
        }
    }
    if !as_json {
        out.table(["PARTITION", "SEGMENT", "END", "SIZE", "WHY IT IS KEPT"], rows)?;
    }
    Ok(())
}
