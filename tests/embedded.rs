//! `chiplog::Broker`, as a program that embeds it sees it.

use std::collections::BTreeSet;
use std::net::TcpStream;

use chiplog::{Broker, Settings};
use chiplog_client::{BrokerConnection, Client, admin};
use chiplog_wire::messages::CreateTopicsRequest;
use chiplog_wire::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};

async fn client(broker: &Broker) -> Client {
    Client::connect(&broker.address().to_string(), Default::default()).await.unwrap()
}

#[test]
fn fifty_run_at_once_and_clean_up_when_they_are_dropped() {
    let starts = Vec::from_iter((0..50).map(|_| std::thread::spawn(Broker::temporary)));
    let all = Vec::from_iter(starts.into_iter().map(|start| start.join().unwrap().unwrap()));
    let dirs = BTreeSet::from_iter(all.iter().map(|broker| broker.data_dir().to_owned()));
    assert!(all.iter().all(|broker| TcpStream::connect(broker.address()).is_ok()));
    assert_eq!(dirs.iter().filter(|dir| dir.exists()).count(), 50);
    drop(all);
    assert_eq!(dirs.iter().filter(|dir| dir.exists()).count(), 0);
}

#[tokio::test]
async fn a_halted_broker_refuses_clients_and_comes_back_as_it_was() {
    let mut settings = Settings::temporary();
    settings.topic("kept", 3).unwrap().topic("deleted", 1).unwrap();
    let mut broker = Broker::start(settings).unwrap();
    let (address, mut before) = (broker.address(), client(&broker).await);
    let kept = before.topic("kept", false).await.unwrap();
    admin::delete_topic(&mut before, "deleted").await.unwrap();

    broker.halt().unwrap();
    assert!(TcpStream::connect(address).is_err());
    for _ in 0..2 {
        broker.restart().unwrap();
        let mut after = client(&broker).await;
        assert_eq!(broker.address(), address);
        assert_eq!(after.topic("kept", false).await.unwrap().id, kept.id);
        assert!(!broker.data_dir().join("deleted-0").exists());
    }
    let dir = broker.data_dir().to_owned();
    broker.stop().unwrap();
    assert!(!dir.exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_may_be_assigned_to_any_nodes() {
    let broker = Broker::begin(Settings::temporary()).unwrap().await.unwrap();
    let nodes = CreatableReplicaAssignment::default().with_broker_ids(vec![4.into(), 5.into()]);
    let topic = CreatableTopic::default()
        .with_name(chiplog_wire::text("placed").into())
        .with_num_partitions(-1)
        .with_replication_factor(-1)
        .with_assignments(vec![nodes]);
    let mut connection = BrokerConnection::open(&broker.address().to_string()).await.unwrap();
    let request = CreateTopicsRequest::default().with_topics(vec![topic]);
    let created = &connection.call(&request).await.unwrap().topics[0];
    assert_eq!((created.error_code, created.replication_factor), (0, 1));
}

#[test]
#[cfg(target_os = "linux")]
fn it_installs_no_signal_handler_and_no_logger() {
    use rustix::process::Signal;
    let _broker = Broker::temporary().unwrap();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    let caught = u64::from_str_radix(caught.trim(), 16).unwrap();
    for signal in [Signal::HUP, Signal::INT, Signal::TERM, Signal::CHILD, Signal::XFSZ] {
        assert_eq!(caught >> (signal.as_raw() - 1) & 1, 0, "{signal:?}");
    }
    assert!(!tracing::dispatcher::has_been_set());
}
