//! The limits on what clients can make the broker hold.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use chiplog_log::internal::ValueKind;

use super::key::{INT, LONG, MOST_PARTITIONS, SettingKey, key, number};

#[derive(Clone, Debug)]
pub(crate) struct ClientLimits {
    pub connections: usize,
    pub connections_per_address: usize,
    pub addresses: BTreeMap<IpAddr, usize>,
    pub connection_rate: u32,
    pub quota_windows: QuotaWindows,
    pub mutation_windows: QuotaWindows,
    pub login_time: Duration,
    pub login_bytes: usize,
    pub idle_time: Option<Duration>,
    pub request_time: Duration,
    pub request_bytes: usize,
    pub elements: usize,
    request_memory: i64,
    pub response_memory: usize,
    pub expanded_bytes: usize,
    pub fetch_bytes: usize,
    pub fetch_sessions: usize,
    pub fetch_partitions: usize,
    pub partitions: usize,
    pub preopened_partitions: usize,
}

/// Kafka measures a rate over these. Here they say how much of a quota can be saved up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QuotaWindows {
    count: u32,
    seconds: u32,
}

impl QuotaWindows {
    pub fn one(self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }

    pub fn all(self) -> Duration {
        self.one() * self.count
    }

    /// Without the one that is still open.
    pub fn closed(self) -> Duration {
        self.one() * (self.count - 1).max(1)
    }
}

impl Default for ClientLimits {
    fn default() -> Self {
        Self {
            connections: 100_000,
            connections_per_address: 20_000,
            addresses: BTreeMap::new(),
            connection_rate: i32::MAX as u32,
            quota_windows: QuotaWindows { count: 11, seconds: 1 },
            mutation_windows: QuotaWindows { count: 11, seconds: 1 },
            login_time: Duration::from_secs(10),
            login_bytes: 16 << 10,
            idle_time: Some(Duration::from_mins(10)),
            request_time: Duration::from_secs(30),
            request_bytes: 100 << 20,
            elements: chiplog_wire::MAX_ELEMENTS,
            request_memory: 150 << 20,
            response_memory: 64 << 20,
            expanded_bytes: 64 << 20,
            preopened_partitions: 1000,
            fetch_bytes: 55 << 20,
            fetch_sessions: 1000,
            fetch_partitions: 250_000,
            partitions: chiplog_cluster::MAX_PARTITIONS,
        }
    }
}

impl ClientLimits {
    /// A connection's timers need a little time to go round.
    pub fn idle_time(&self) -> Duration {
        self.idle_time.map_or(Duration::MAX, |span| span.max(Duration::from_millis(1)))
    }

    /// The limit for one address, with the name of the setting that gives it.
    pub fn connections_from(&self, address: IpAddr) -> (&'static str, usize) {
        match self.addresses.get(&address) {
            Some(&most) => ("max.connections.per.ip.overrides", most),
            None => ("max.connections.per.ip", self.connections_per_address),
        }
    }

    pub fn request_memory(&self) -> usize {
        usize::try_from(self.request_memory).ok().filter(|&bytes| bytes > 0).unwrap_or(usize::MAX)
    }
}

pub(super) const KEYS: &[SettingKey] = &[
    key!("max.connections", limits.connections: Int 0..=INT,
        "The maximum number of connections on all listeners together. The limit on open files may lower it. A further connection is closed at once."),
    key!("max.connections.per.ip", limits.connections_per_address: Int 0..=INT, "The maximum number of connections from one IP address."),
    SettingKey {
        name: "max.connections.per.ip.overrides",
        doc: "Hosts that have a connection limit of their own, such as 10.0.0.1:200,10.0.0.2:0. A name is resolved when the broker starts, or when the setting is changed.",
        kind: ValueKind::List,
        get: |settings| {
            let all = settings.limits.addresses.iter();
            Vec::from_iter(all.map(|(address, most)| format!("{address}:{most}"))).join(",")
        },
        set: |settings, text| {
            let parse = |entry: &str| {
                let (host, most) = entry.rsplit_once(':')?;
                let most = most.trim().parse().ok()?;
                let addresses = (host.trim().trim_matches(['[', ']']), 0).to_socket_addrs().ok()?;
                Some(addresses.map(move |address| (address.ip(), most)))
            };
            let all = chiplog_security::entries(text).map(parse).collect::<Option<Vec<_>>>();
            let all = all.ok_or("a list of HOST:COUNT, with hosts that can be resolved")?;
            settings.limits.addresses = all.into_iter().flatten().collect();
            Ok(())
        },
    },
    key!("max.connection.creation.rate", limits.connection_rate: Int 0..=INT,
        "The maximum number of new connections in a second, on all listeners together. Further connections wait. 0 counts as 1."),
    key!("quota.window.num", limits.quota_windows.count: Int 1..=INT,
        "A client can save up the unused quota of so many windows, less one, and spend it at once."),
    key!("quota.window.size.seconds", limits.quota_windows.seconds: Int 1..=INT, "The length of such a window."),
    key!("controller.quota.window.num", limits.mutation_windows.count: Int 1..=INT,
        "A client can save up the unused controller_mutation_rate of so many windows."),
    key!("controller.quota.window.size.seconds", limits.mutation_windows.seconds: Int 1..=INT, "The length of such a window."),
    key!("connections.max.login.ms", limits.login_time: millis 1..=INT,
        "The time allowed for the TLS handshake and the login together. After that, the connection is closed."),
    key!("sasl.server.max.receive.size", limits.login_bytes: Int 256..=INT,
        "The maximum size of a request before the login. A larger request closes its connection."),
    key!("connections.max.idle.ms", limits.idle_time: millis or never,
        "How long a client may send nothing, or read nothing of a reply. After that, its connection is closed. With -1, it is never closed."),
    key!("connections.max.request.ms", limits.request_time: millis 1..=INT,
        "The time allowed for one request to arrive, not counting its wait for memory. After that, the connection is closed."),
    key!("socket.request.max.bytes", limits.request_bytes: Int 1..=INT, "The maximum size of a request. A larger request closes its connection."),
    key!("socket.request.max.elements", limits.elements: Int 1..=INT,
        "The maximum number of array elements and tagged fields in a request. A request with more closes its connection."),
    key!("queued.max.request.bytes", limits.request_memory: Long -1..=LONG,
        "The memory for all requests over 128 KiB together, or -1 for no limit. Further requests wait for memory. While any request waits, a client that holds memory must send 64 KiB each second, and at least a 16th of its request. Otherwise its connection is closed."),
    key!("queued.max.response.bytes", limits.response_memory: Long 1..=LONG,
        "The memory for all unsent replies together, not counting the first 256 KiB of each. Beyond this limit, the connection with the largest reply is closed, unless that reply is the only one."),
    key!("max.decompressed.batch.bytes", limits.expanded_bytes: Int 1..=256 << 20,
        "The maximum size of a producer's batch after decompression. A larger batch gets MESSAGE_TOO_LARGE. Batches that decompress to over 4 MiB are checked one at a time."),
    key!("fetch.max.bytes", limits.fetch_bytes: Int 1024..=1 << 30, "The maximum number of bytes that one fetch returns. The first batch is returned even if it is larger."),
    key!("max.incremental.fetch.session.cache.slots", limits.fetch_sessions: Int 0..=INT,
        "The maximum number of incremental fetch sessions. Further consumers fetch without a session."),
    key!("max.incremental.fetch.session.partitions", limits.fetch_partitions: Int 0..=INT, "The maximum number of partitions in all fetch sessions together. Further consumers fetch without a session."),
    key!("max.partitions", limits.partitions: Int 1..=MOST_PARTITIONS,
        "The maximum number of partitions in the cluster. A request for more gets POLICY_VIOLATION. If the nodes have different values, the greatest applies."),
    key!("max.preopened.partitions", limits.preopened_partitions: Int 0..=MOST_PARTITIONS,
        "How many partitions a node opens when it starts. It opens each further one when a client first uses it. Replicated and compacted partitions are always opened at the start."),
    key!("group.coordinator.max.bytes", coordinator.max_group_memory: Long 1..=LONG,
        "The memory for the members and offsets of the groups on this node. An offset takes about 200 bytes. A request that needs more memory gets COORDINATOR_NOT_AVAILABLE."),
    key!("max.producer.ids", store.internal.max_producers: Int 1..=INT,
        "The maximum number of producers that all partitions together remember. Beyond this limit, the producers that have been idle longest are forgotten, and a warning is logged. A producer with an open transaction is never forgotten."),
];
