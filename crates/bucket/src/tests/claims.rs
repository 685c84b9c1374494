//! Only one copy of one cluster changes a prefix.

use object_store::ObjectStoreExt;

use super::*;

/// Why `cluster` may neither upload nor delete. It must have left the store as it was.
async fn refusal(cluster: &Cluster) -> String {
    let before = cluster.store.paths().await;
    let refusals = [cluster.claims.check(cluster).await.err(), cluster.sweep().await.err()];
    assert_eq!(cluster.store.paths().await, before);
    let [reason, _] = refusals.map(|refusal| match refusal {
        Some(refusal @ (Error::NotOurs(_) | Error::Superseded(_) | Error::Vanished(_))) => {
            refusal.to_string()
        }
        other => panic!("{other:?}"),
    });
    reason
}

fn newcomer(owner: &Cluster, id: Id) -> Cluster {
    Cluster::on(owner.store.clone(), owner.platform.clone(), id, Committed::default())
}

#[tokio::test(start_paused = true)]
async fn another_cluster_and_a_restored_backup_are_refused() {
    let owner = Cluster::new(1).await;
    let other = refusal(&newcomer(&owner, Id([9; 16]))).await;
    assert!(other.contains(&format!("it belongs to the cluster {CLUSTER}")), "{other}");
    assert!(refusal(&newcomer(&owner, CLUSTER)).await.contains("restored backup"));
    owner.sweep().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_directory_that_was_rolled_back_is_refused() {
    for renewals in 1..5 {
        let owner = Cluster::new(1).await;
        let old = owner.copy();
        for _ in 0..renewals {
            owner.claims.renew(&owner).await.unwrap();
        }
        assert!(refusal(&old).await.contains("rolled back"));
        assert!(owner.claims.check(&owner).await.unwrap().is_some());
        assert_eq!(owner.store.paths().await.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_copies_that_claim_at_once_at_most_one_goes_on() {
    let mut winners = std::collections::BTreeSet::new();
    for seed in 0..200 {
        let one = Cluster::new(seed).await;
        let two = one.copy();
        one.store.state.lock().rate = 20;
        let keep_claiming = async |cluster: &Cluster| {
            let mut has_claimed = false;
            for _ in 0..5 {
                has_claimed |= cluster.claims.renew(cluster).await.is_ok();
            }
            has_claimed
        };
        winners.insert(tokio::join!(keep_claiming(&one), keep_claiming(&two)));
    }
    assert_eq!(Vec::from_iter(winners), [(false, false), (false, true), (true, false)]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_stays_the_owner_whichever_requests_fail() {
    for seed in 0..50 {
        let mut owner = Cluster::new(seed).await;
        owner = Cluster::on(FaultyStore::new(seed), owner.platform, CLUSTER, Committed::default());
        owner.store.state.lock().rate = 40;
        for _ in 0..30 {
            let renewed = owner.claims.renew(&owner).await;
            assert!(matches!(renewed, Ok(_) | Err(Error::Unavailable { .. })), "{renewed:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_with_history_refuses_another_prefix() {
    let owner = Cluster::new(1).await;
    let committed = owner.committed.lock().clone();
    let moved = Cluster::on(FaultyStore::new(1), owner.platform, CLUSTER, committed);
    assert!(refusal(&moved).await.contains("its objects are not there"));
}

#[tokio::test(start_paused = true)]
async fn topics_without_claims_and_claims_of_a_later_format_are_left_alone() {
    let owner = Cluster::new(1).await;
    owner.upload_all(&Replica::with_batches(3)).await;
    for path in owner.store.paths().await.iter().filter(|path| path.as_ref().starts_with("claims"))
    {
        owner.store.inner.delete(path).await.unwrap();
    }
    assert!(refusal(&newcomer(&owner, CLUSTER)).await.ends_with("an unknown cluster"));
    owner.store.inner.put(&"claims/v2.1".into(), "".into()).await.unwrap();
    assert!(refusal(&owner).await.contains("s3://logs/claims/v2.1, which a later release"));
}
