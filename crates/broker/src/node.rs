//! What every connection shares.

use std::ops::Range;
use std::sync::Arc;

use arc_swap::ArcSwap;
use chiplog_cluster::Controller;
use chiplog_log::{Error, Store};
use chiplog_wire::Budget;
use chiplog_wire::messages::BrokerId;

use crate::Settings;
use crate::api::Sessions;
use crate::coordination::Coordinators;
use crate::reconcile::Reconciler;
use crate::topics::Topics;

pub(crate) struct Node {
    pub id: BrokerId,
    pub settings: Arc<Settings>,
    pub store: Store,
    pub controller: Controller,
    pub topics: Arc<ArcSwap<Topics>>,
    pub budget: Arc<Budget>,
    pub sessions: Sessions,
    pub coordinators: Coordinators,
    /// What is left of the latest block.
    pub producer_ids: tokio::sync::Mutex<Range<i64>>,
    /// Held from reading a topic's configs until the changed ones are in place.
    pub altering: tokio::sync::Mutex<()>,
    /// Whether the disk takes `Orders-0` and `orders-0` for one directory.
    pub ignores_case: bool,
}

impl Node {
    /// Opens the metadata and every partition.
    pub fn open(settings: Settings, store: Store) -> Result<Self, Error> {
        let (settings, topics) = (Arc::new(settings), Arc::<ArcSwap<Topics>>::default());
        let reconciler = Reconciler {
            store: store.clone(),
            settings: settings.clone(),
            topics: topics.clone(),
            started: false,
        };
        let memory = usize::try_from(settings.request_memory).ok().filter(|&bytes| bytes > 0);
        Ok(Self {
            id: BrokerId(store.node_id()),
            controller: Controller::start(store.clone(), reconciler)?,
            topics,
            budget: Budget::new(settings.largest_request, memory.unwrap_or(usize::MAX)),
            sessions: Sessions::new(settings.fetch_sessions),
            coordinators: Coordinators::new(),
            producer_ids: Default::default(),
            altering: Default::default(),
            ignores_case: store.dir().join("META.PROPERTIES").exists(),
            settings,
            store,
        })
    }
}
