//! Trying again after a failure that may pass.

use std::time::Duration;

use tokio::time::Instant;

use super::{Client, Error, Result, Topic};
use crate::Code;

const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Paces the attempts at something, and ends them.
pub(super) struct Retry {
    deadline: Instant,
    pause: Duration,
}

impl Retry {
    pub fn within(limit: Duration) -> Self {
        Self { deadline: Instant::now() + limit, pause: Duration::from_millis(10) }
    }

    /// Pauses if `error` may pass and there is time left. Otherwise returns it.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        if error.is_retriable() && self.pause().await { Ok(()) } else { Err(error) }
    }

    /// Returns false at once if there is no time left.
    pub async fn pause(&mut self) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        tokio::time::sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        true
    }

    /// Like `after`, and then looks up where `topic` lives now.
    pub async fn relocate(
        &mut self,
        mut error: Error,
        client: &mut Client,
        topic: &mut Topic,
    ) -> Result<()> {
        loop {
            self.after(error).await?;
            match client.topic(&topic.name, false).await {
                // Offsets and sequence numbers mean nothing in a new topic of the same name.
                Ok(found) if found.id != topic.id => {
                    return Err(Error::Replaced(topic.name.to_string()));
                }
                Ok(found) => {
                    *topic = found;
                    return Ok(());
                }
                // A broker may be behind on a new topic, but not for long.
                Err(missing)
                    if missing.code() == Some(Code::UnknownTopicOrPartition)
                        && self.pause >= LONGEST_PAUSE =>
                {
                    return Err(missing);
                }
                Err(other) => error = other,
            }
        }
    }
}
