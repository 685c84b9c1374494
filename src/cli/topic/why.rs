//! `chiplog topic describe --why`.

use chiplog_client::{Client, TopicDescription, admin};
use chiplog_wire::why::KeptSegment;
use serde_json::json;

use crate::cli::output::{Output, say};
use crate::cli::units::show_size;
use crate::cli::{CliError, Result};

/// For the partitions that are `named`, or all.
pub async fn print(
    client: &mut Client,
    mut topic: TopicDescription,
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
        let silent = || {
            CliError::new("this broker does not report why it retains a segment; only chiplog does")
        };
        for KeptSegment { base, end, bytes, why } in
            admin::describe_segments(client, &mut topic, partition).await?.ok_or_else(silent)?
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
