//! The topic that a command is about.

use std::{fmt, ops};

/// It is given as the first argument, or with a flag as Kafka's tools take it.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct TopicArgument {
    /// The topic's name
    topic: Option<String>,
    /// The topic's name, as Kafka's tools take it
    #[arg(long = "topic", value_name = "TOPIC")]
    topic_flag: Option<String>,
}

impl ops::Deref for TopicArgument {
    type Target = str;

    fn deref(&self) -> &str {
        self.topic.as_deref().or(self.topic_flag.as_deref()).unwrap_or_default()
    }
}

impl fmt::Display for TopicArgument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}
