//! The limits on what clients can make the broker hold.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use chiplog_log::ValueKind;

use super::table::{INT, Key, LONG, MOST_PARTITIONS, key, number};

#[derive(Clone, Debug)]
pub(crate) struct Bounds {
    pub connections: usize,
    pub connections_per_address: usize,
    pub addresses: BTreeMap<IpAddr, usize>,
    pub login_time: Duration,
    pub login_bytes: usize,
    pub idle_time: Duration,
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
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            connections: 100_000,
            connections_per_address: 20_000,
            addresses: BTreeMap::new(),
            login_time: Duration::from_secs(10),
            login_bytes: 16 << 10,
            idle_time: Duration::from_mins(10),
            request_time: Duration::from_secs(30),
            request_bytes: 100 << 20,
            elements: chiplog_wire::MAX_ELEMENTS,
            request_memory: 150 << 20,
            response_memory: 64 << 20,
            expanded_bytes: 64 << 20,
            fetch_bytes: 55 << 20,
            fetch_sessions: 1000,
            fetch_partitions: 250_000,
            partitions: chiplog_cluster::MAX_PARTITIONS,
        }
    }
}

impl Bounds {
    pub fn request_memory(&self) -> usize {
        usize::try_from(self.request_memory).ok().filter(|&bytes| bytes > 0).unwrap_or(usize::MAX)
    }
}

pub(super) const KEYS: &[Key] = &[
    key!("max.connections", bounds.connections: Int 1..=INT,
        "Connections on all listeners. The limit on open files may lower it. One more is closed at once."),
    key!("max.connections.per.ip", bounds.connections_per_address: Int 0..=INT, "The same from one address."),
    Key {
        name: "max.connections.per.ip.overrides",
        doc: "Addresses with a limit of their own, such as 10.0.0.1:200,10.0.0.2:0.",
        kind: ValueKind::List,
        get: |settings| {
            let all = settings.bounds.addresses.iter();
            Vec::from_iter(all.map(|(address, most)| format!("{address}:{most}"))).join(",")
        },
        set: |settings, text| {
            let parse = |entry: &str| {
                let (address, most) = entry.rsplit_once(':')?;
                Some((
                    address.trim().trim_matches(['[', ']']).parse().ok()?,
                    most.trim().parse().ok()?,
                ))
            };
            let all = chiplog_security::entries(text).map(parse).collect::<Option<_>>();
            settings.bounds.addresses = all.ok_or("a list of IP-ADDRESS:COUNT")?;
            Ok(())
        },
    },
    key!("connections.max.login.ms", bounds.login_time: millis 1..=INT,
        "The time for the TLS handshake and the login together. The connection is then closed."),
    key!("sasl.server.max.receive.size", bounds.login_bytes: Int 256..=INT,
        "The largest request before the login. A larger one closes its connection."),
    key!("connections.max.idle.ms", bounds.idle_time: millis 1..=LONG,
        "How long a client may send nothing, or take nothing of a reply. Its connection is then closed."),
    key!("connections.max.request.ms", bounds.request_time: millis 1..=INT,
        "The time for a request to arrive, not counting its wait for memory. The connection is then closed."),
    key!("socket.request.max.bytes", bounds.request_bytes: Int 1..=INT, "The largest request. A larger one closes its connection."),
    key!("socket.request.max.elements", bounds.elements: Int 1..=INT,
        "The array elements and tagged fields in a request. More close its connection."),
    key!("queued.max.request.bytes", bounds.request_memory: Long -1..=LONG,
        "The memory for all requests over 128 KiB, or -1 for no limit. More wait their turn, and meanwhile a client is closed that sends less in a second than 64 KiB, or than a 16th of its request."),
    key!("queued.max.response.bytes", bounds.response_memory: Long 1..=LONG,
        "The memory for all unsent replies, beyond 256 KiB each. Beyond it, the connection with the largest is closed, unless that is alone."),
    key!("max.decompressed.batch.bytes", bounds.expanded_bytes: Int 1..=256 << 20,
        "What a producer's batch may decompress to. More is MESSAGE_TOO_LARGE. Batches that have over 4 MiB take turns."),
    key!("fetch.max.bytes", bounds.fetch_bytes: Int 1024..=1 << 30, "What one fetch returns, beyond its first batch."),
    key!("max.incremental.fetch.session.cache.slots", bounds.fetch_sessions: Int 0..=INT,
        "Incremental fetch sessions. Further fetchers go on without one."),
    key!("max.incremental.fetch.session.partitions", bounds.fetch_partitions: Int 0..=INT, "The same for the partitions in all of them."),
    key!("max.partitions", bounds.partitions: Int 1..=MOST_PARTITIONS,
        "The partitions of the cluster. More are a POLICY_VIOLATION. The greatest value that any node has counts."),
    key!("group.coordinator.max.bytes", limits.max_group_memory: Long 1..=LONG,
        "The memory for the members and offsets of the groups on this node, at about 200 bytes an offset. What would add to it gets COORDINATOR_NOT_AVAILABLE."),
    key!("max.producer.ids", store.max_producers: Int 1..=INT,
        "The producers that all partitions together remember. Beyond it, those that have been silent longest are forgotten, with a warning in the log. None is forgotten in a transaction."),
];
