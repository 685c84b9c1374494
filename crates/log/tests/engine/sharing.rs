//! One log among many threads and tasks.

use std::thread;

use chiplog_log::internal::{BrokerStore, PartitionLog};
use chiplog_log::{Error, Offset, Reader, Ticket, Wait};
use tempfile::TempDir;

use crate::open;

const _: () = {
    const fn shared<T: Clone + Send + Sync + 'static>() {}
    const fn movable<T: Send + Sync + Unpin + 'static>() {}
    (
        shared::<PartitionLog>(),
        shared::<BrokerStore>(),
        movable::<Ticket>(),
        movable::<Wait>(),
        movable::<Reader>(),
    )
        .0
};

#[test]
fn readers_follow_writers_across_rolls_and_see_every_record_once() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), &[("segment.bytes", "4096"), ("index.interval.bytes", "200")]);
    thread::scope(|scope| {
        for writer in 0..3 {
            let log = &log;
            scope.spawn(move || {
                (0..1000).for_each(|n| _ = log.append([format!("{writer} {n}")]).unwrap())
            });
        }
        for _ in 0..3 {
            scope.spawn(|| {
                let (mut reader, mut next) = (log.read(Offset(0)), [0; 3]);
                while next != [1000; 3] {
                    reader.arrival().wait().unwrap();
                    for record in reader.by_ref() {
                        let text = String::from_utf8(record.unwrap().value.unwrap()).unwrap();
                        let (writer, n) = text.split_once(' ').unwrap();
                        let next = &mut next[writer.parse::<usize>().unwrap()];
                        assert_eq!(n, next.to_string());
                        *next += 1;
                    }
                }
            });
        }
    });
    assert_eq!(log.ends().high_watermark, Offset(3000));
}

#[tokio::test]
async fn a_thousand_tasks_await_their_commits_on_one_thread() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), &[]);
    let mut tasks = tokio::task::JoinSet::new();
    for log in std::iter::repeat_n(log.clone(), 1000) {
        tasks.spawn(async move {
            let offsets = log.append(["x"]).unwrap().await.unwrap();
            assert!(log.ends().durable >= offsets.end);
            offsets.start.0
        });
    }
    log.read(Offset(0)).arrival().await.unwrap();
    let mut offsets = tasks.join_all().await;
    offsets.sort();
    assert_eq!(offsets, (0..1000).collect::<Vec<_>>());
}

#[test]
fn closing_completes_tickets_and_releases_those_who_wait_for_more() {
    let dir = TempDir::new().unwrap();
    let log = open(dir.path(), &[]);
    let ticket = log.append(["x"]).unwrap();
    let never = log.reach(chiplog_log::internal::End::HighWatermark, Offset(2));
    let waiter = thread::spawn(|| never.wait());
    log.store().close().unwrap();
    assert_eq!(ticket.wait().unwrap(), Offset(0)..Offset(1));
    assert!(matches!(waiter.join().unwrap(), Err(Error::Closed(_))));
    assert!(matches!(log.append(["y"]), Err(Error::Closed(_))));
    assert!(matches!(log.read(Offset(0)).next(), Some(Err(Error::Closed(_)))));
}
