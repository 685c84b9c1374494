//! What a broker does about restore points.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use chiplog_bucket::{Catalog, Claims, Error};
use chiplog_log::internal::LeaderEpoch;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::host::{Simulated, await_reply};
use super::network::{Caller, Message};
use super::process::Broker;
use super::restores::RESTORED;
use super::tiering::SIZES;
use super::world::World;
use crate::points::{
    Leaders, Leadership, LedLog, MakerOptions, Participant, PointMaker, PointReply, PointRequest,
    PointTransport, Step, audit,
};
use crate::restore::{TopicQuery, purge};
use crate::tiering::ClusterRegistry;
use crate::{Command, Metadata, NodeId, PartitionId, Replica};

const INTERVAL: Duration = Duration::from_millis(800);
const PACK_LIFE: Duration = Duration::from_secs(15);
/// A broker gives up when the other node is fenced.
const LONGEST_CALL: Duration = Duration::from_secs(30);

pub struct RestorePoints {
    participant: Arc<Participant>,
    view: Arc<Mutex<View>>,
    registry: ClusterRegistry,
    catalog: Arc<Catalog>,
    host: Simulated,
    runtime: Handle,
}

/// What requests see of the broker.
#[derive(Default)]
struct View {
    id: NodeId,
    metadata: Arc<Metadata>,
    replicas: BTreeMap<PartitionId, Arc<Replica>>,
    holds_lease: bool,
    is_maker: bool,
    is_laggard: bool,
}

impl RestorePoints {
    pub fn new(
        broker: &Broker,
        registry: &ClusterRegistry,
        catalog: &Arc<Catalog>,
        runtime: &Handle,
    ) -> Self {
        let (_clock, view, host) =
            (runtime.enter(), Arc::<Mutex<View>>::default(), broker.host.clone());
        let (platform, objects) = (Arc::new(host.clone()), catalog.objects().clone());
        let local = (broker.dirs.clone(), view.clone() as _, broker.gate.clone());
        let participant =
            Participant::new(registry.clone(), local, (catalog.clone(), platform.clone(), SIZES));
        let cluster_id = broker.member.peers().hello().cluster.unwrap_or_default();
        let claims = || Claims::new(objects.clone(), platform.clone(), &cluster_id);
        let (own_claims, purging) = (claims(), (registry.clone(), catalog.clone(), claims()));
        let mut maker = PointMaker::new(MakerOptions {
            registry: registry.clone(),
            claims: own_claims,
            objects,
            platform: platform.clone(),
            transport: platform,
            dirs: broker.dirs.clone(),
            cluster_id,
            interval: INTERVAL,
            pack_life: PACK_LIFE,
        });
        let seen = view.clone();
        runtime.spawn(async move {
            loop {
                sleep(INTERVAL).await;
                let (is_maker, restorable) = {
                    let view = seen.lock();
                    (view.is_maker, view.metadata.restorable.clone())
                };
                let is_made = is_maker && maker.make(false).await.is_ok();
                if is_made && restorable.get(&RESTORED).is_some_and(|topic| topic.is_purging) {
                    let (registry, catalog, claims) = &purging;
                    let _ = purge(registry, catalog, claims, [RESTORED].into()).await;
                }
            }
        });
        let (registry, catalog, runtime) = (registry.clone(), catalog.clone(), runtime.clone());
        Self { participant: participant.into(), view, registry, catalog, host, runtime }
    }

    pub fn work(&self, broker: &Broker, is_owner: bool, world: &mut World) {
        let (id, metadata) = (broker.id, broker.applied.metadata.clone());
        let is_maker = is_owner && metadata.nodes.unfenced().next() == Some(id);
        let (replicas, holds_lease) = (broker.replicas.clone(), broker.holds_lease);
        *self.view.lock() = View {
            id,
            metadata,
            replicas,
            holds_lease,
            is_maker,
            is_laggard: world.setup.has_laggards,
        };
        let has_restored = broker.metadata().topics.contains_key(&RESTORED);
        if world.has_writers && !has_restored && world.once_in(2000) {
            self.restore_topic(broker, world);
        }
        if world.has_writers && has_restored && world.setup.purges() && world.once_in(1000) {
            let commands = vec![Command::DeleteTopic(RESTORED), Command::Purge([RESTORED].into())];
            let member = broker.member.clone();
            self.runtime.spawn(async move { member.propose(commands).await });
        }
        if is_maker && world.once_in(200) {
            self.audit(world);
        }
    }

    /// This bucket loses nothing, so whatever an audit finds was deleted wrongly, or is a false alarm.
    fn audit(&self, world: &World) {
        let (catalog, registry) = (self.catalog.clone(), self.registry.clone());
        let audited = world.restores.audited.clone();
        self.runtime.spawn(async move {
            let losses = audit(&registry, &catalog).await.unwrap_or_default().into_values();
            audited.lock().extend(losses.filter(|loss| matches!(loss, Error::Missing(_))));
        });
    }

    /// Some nodes are slower than others, so that they note their ends at different times.
    pub fn answer(&self, from: NodeId, request: PointRequest, caller: Option<Caller<PointReply>>) {
        let is_laggard = self.view.lock().is_laggard;
        let (participant, host) = (self.participant.clone(), self.host.clone());
        let (odds, millis) = if is_laggard && matches!(request.step, Step::NoteData) {
            (3, 900..1300)
        } else {
            (30, 0..400)
        };
        let delay = {
            let rng = &mut host.0.lock().rng;
            Duration::from_millis(if rng.u8(..odds) == 0 { rng.u64(millis) } else { 0 })
        };
        self.runtime.spawn(async move {
            sleep(delay).await;
            let reply = participant.answer(request).await.map_err(io::Error::other);
            caller.map(|caller| host.send(from, Message::reply(caller, reply)))
        });
    }

    fn restore_topic(&self, broker: &Broker, world: &mut World) {
        let topic = world.rng.choice(["plain", "compacted", "orders"]).unwrap().into();
        let at = Some(world.clock().minus(Duration::from_secs(world.rng.u64(..20))));
        let query = TopicQuery { topic, at, new_name: Some("restored".into()), id: RESTORED };
        let (catalog, registry, now) = (self.catalog.clone(), self.registry.clone(), world.clock());
        let (present, may_split) =
            (broker.applied.metadata.clone(), world.restores.topic_may_split.clone());
        self.runtime.spawn(async move {
            let plan = query.plan(&catalog, &present, now).await?;
            *may_split.lock() |= !plan.findings.split_transactions.is_empty();
            registry.submit(Command::RestoreTopic(plan.topic.into())).await
        });
    }
}

impl Leaders for Mutex<View> {
    fn find(&self, id: PartitionId) -> Option<Leadership> {
        let View { id: me, metadata, replicas, holds_lease, .. } = &*self.lock();
        let (topic, placed) = metadata.partition(id)?;
        (placed.unfenced_leader(&metadata.nodes) == Some(*me)).then(|| Leadership {
            epoch: LeaderEpoch(placed.leader_epoch),
            has_min_isr: placed.isr.len() >= metadata.min_isr(topic, placed),
            log: replicas.get(&id).filter(|_| *holds_lease).cloned().map(LedLog::Open),
        })
    }
}

impl PointTransport for Simulated {
    fn call(
        &self,
        node: NodeId,
        request: PointRequest,
        patience: Duration,
    ) -> BoxFuture<'_, Result<PointReply, String>> {
        let (caller, reply) = oneshot::channel();
        self.send(node, Message::Point(request, Some(caller)));
        await_reply(reply, patience.min(LONGEST_CALL)).map_err(|error| error.to_string()).boxed()
    }
}
