//! All shards of one kind: creating their topic, starting them, and finding the shard of an id.

use std::sync::{Arc, OnceLock};

use chiplog_cluster::{Command, Configs, Layout, NodeId, Refusal};
use chiplog_coordinator::{Effects, INTERNAL_CONFIGS, partition_for};
use chiplog_log::internal::Id;
use chiplog_wire::Code;

use super::context::{ShardContext, ShardKind};
use super::slot::ShardSlot;
use crate::metadata::ConfigManager;
use crate::node::LocalNode;

/// Starts what a shard needs besides its timers.
type OnStart<S> = Box<dyn Fn(&Arc<ShardSlot<S>>) + Send + Sync>;

pub(crate) struct Shards<S> {
    node: Arc<LocalNode>,
    context: Arc<ShardContext>,
    configs: Arc<ConfigManager>,
    /// One for each partition of the topic, once the topic exists.
    slots: OnceLock<Vec<Arc<ShardSlot<S>>>>,
    on_start: OnStart<S>,
}

impl<S: ShardKind> Shards<S> {
    pub(super) fn new(
        node: Arc<LocalNode>,
        context: Arc<ShardContext>,
        configs: Arc<ConfigManager>,
        on_start: impl Fn(&Arc<ShardSlot<S>>) + Send + Sync + 'static,
    ) -> Self {
        Self { node, context, configs, slots: OnceLock::new(), on_start: Box::new(on_start) }
    }

    /// Every shard, with its timers running. There is none until their topic exists.
    pub fn all(&self) -> &[Arc<ShardSlot<S>>] {
        let topics = self.context.metadata.load();
        let count = topics.named(S::TOPIC).map_or(0, |topic| topic.partitions.len());
        let start = || {
            let slots =
                (0..count as i32).map(|index| ShardSlot::start(self.context.clone(), index));
            slots.inspect(&self.on_start).collect()
        };
        if count == 0 { &[] } else { self.slots.get_or_init(start) }
    }

    /// The shard that a group or a transactional id belongs to. Its topic is created if need be.
    pub async fn of(&self, id: &str) -> Result<&ShardSlot<S>, Code> {
        if self.all().is_empty() {
            self.create_topic().await?;
        }
        let slots = self.all();
        let slot = slots.get(partition_for(id, slots.len()));
        slot.map(|slot| &**slot).ok_or(Code::CoordinatorNotAvailable)
    }

    /// The node that is the coordinator of a group or a transactional id.
    pub async fn coordinator_of(&self, id: &str) -> Result<NodeId, Code> {
        let (index, topics) = (self.of(id).await?.index, self.context.metadata.load());
        let leader = topics.partition(S::TOPIC, index).ok().and_then(|partition| partition.leader);
        leader.filter(|_| self.node.holds_lease()).ok_or(Code::CoordinatorNotAvailable)
    }

    /// What this node's shards `list`. If that is not complete, it comes with the last error.
    pub async fn list<T>(
        &self,
        list: impl Fn(&mut S, &mut Effects<'_>) -> Vec<T>,
    ) -> (Vec<T>, Option<Code>) {
        let (mut all, mut error) = (Vec::new(), None);
        for slot in self.all() {
            match slot.call(&list).await {
                Ok(listed) => all.extend(listed),
                Err(code) if self.is_elsewhere(code) => {}
                Err(code) => error = Some(code),
            }
        }
        (all, error)
    }

    /// Whether this error of a shard only means that another node has the shard.
    pub fn is_elsewhere(&self, error: Code) -> bool {
        error == Code::NotCoordinator && self.node.holds_lease()
    }

    async fn create_topic(&self) -> Result<(), Code> {
        let (name, own) = (S::TOPIC, S::topic_settings(&self.context.settings));
        let mut configs =
            Configs::from(INTERNAL_CONFIGS.map(|(name, value)| (name.into(), value.into())));
        configs.insert("segment.bytes".into(), own.segment_bytes.to_string());
        let replicas = self.configs.default_factor(S::replication_factor);
        let layout = Layout::Even { partitions: own.partitions, replicas };
        let create = Command::CreateTopic { name: name.into(), id: Id::random(), layout, configs };
        match self.context.controller.submit(vec![create], false).await.pop() {
            Some(Err(chiplog_cluster::Error::Refused(Refusal::Exists)) | Ok(_)) | None => Ok(()),
            Some(Err(error)) => {
                tracing::error!("cannot create {name}: {error}");
                Err(Code::CoordinatorNotAvailable)
            }
        }
    }
}
