//! A broker that was built without mirrors.

use chiplog_cluster::peers::{Answer, answer};
use serde_json::Value;

use super::{MirrorFacts, MirrorHost};

pub(crate) struct MirrorService;

impl MirrorService {
    pub fn new(_: MirrorHost) -> Self {
        Self
    }

    pub async fn run(&self) {}

    pub fn claims(&self, _: &str) -> bool {
        false
    }

    pub async fn answer_peer(&self, _: Value) -> Answer {
        answer(Err::<(), _>("it was built without mirrors"))
    }

    pub fn on_this_node(&self) -> Vec<MirrorFacts> {
        Vec::new()
    }

    pub async fn on_all_nodes(&self) -> Vec<MirrorFacts> {
        Vec::new()
    }
}
