//! URLs, keys, and a store in a directory. No test here sends a request over the network.

use super::*;

fn open(url: &str, variables: &[(&str, &str)]) -> Result<Objects> {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    url.parse::<Location>()?.open(Credentials::Keys, &variables)
}

fn refusal(url: &str, variables: &[(&str, &str)]) -> String {
    open(url, variables).err().expect("it is refused").to_string()
}

#[test]
fn a_bad_url_is_refused_without_being_shown() {
    for (url, cause) in [
        ("logs/hunter2", "must be s3://"),
        ("https://logs/hunter2", "must be s3://"),
        ("s3:///hunter2", "must be s3://"),
        ("file://hunter2/relative", "must be s3://"),
        ("s3://key:hunter2@logs/prod", "no user, port or query"),
        ("az://logs/prod?sig=hunter2", "no user, port or query"),
        ("s3://logs/hunter2//prod", "an empty part"),
    ] {
        let refusal = refusal(url, &[]);
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{url}: {refusal}");
    }
}

#[test]
fn without_keys_no_client_is_made() {
    let endpoint = ("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
    for (url, variables, needed) in [
        ("s3://logs/prod", &[endpoint][..], "AWS_ACCESS_KEY_ID"),
        ("s3://logs/prod", &[endpoint, ("AWS_ACCESS_KEY_ID", "")], "AWS_ACCESS_KEY_ID"),
        ("gs://logs/prod", &[], "GOOGLE_APPLICATION_CREDENTIALS"),
        ("az://logs/prod", &[("AZURE_STORAGE_ACCOUNT_NAME", "a")], "AZURE_STORAGE_ACCOUNT_KEY"),
    ] {
        let refusal = refusal(url, variables);
        assert!(refusal.contains(needed) && refusal.ends_with("credentials=instance"), "{refusal}");
    }
    let account = ("AZURE_STORAGE_ACCOUNT_NAME", "a");
    let half_a_login =
        [account, ("AZURE_STORAGE_ENDPOINT", endpoint.1), ("AZURE_CLIENT_SECRET", "hunter2")];
    assert!(!refusal("az://logs", &half_a_login).contains("hunter2"));
    let keys = [endpoint, ("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "secret")];
    assert_eq!(open(" s3://logs/prod/\n", &keys).unwrap().url(), "s3://logs/prod");
}

#[tokio::test]
async fn a_directory_is_a_store_if_it_exists() {
    let directory = tempfile::tempdir().unwrap();
    let url = format!("file://{}/my logs", directory.path().display());
    assert!(refusal(&url, &[]).starts_with("cannot use file:///"));
    std::fs::create_dir(directory.path().join("my logs")).unwrap();

    let (objects, leader) = (open(&url, &[]).unwrap(), Replica::with_batches(40));
    let platform = Arc::new(Simulated { began: Instant::now(), rng: Mutex::default() });
    let mut cluster =
        Cluster::on(FaultyStore::new(0), platform.clone(), CLUSTER, Committed::default());
    cluster.claims = Claims::new(objects.clone(), platform, &CLUSTER.to_string());
    cluster.catalog = Arc::new(Catalog::new(objects, MEMORY));
    cluster.claims.probe().await.unwrap();
    cluster.claims.renew(&cluster).await.unwrap();
    cluster.upload_all(&leader).await;
    let from = chiplog_log::Offset(33);
    let read = cluster.reader().unwrap().read(from, 1).await.unwrap().unwrap();
    assert_eq!(read.bytes, leader.batches(from, from.next()));

    cluster.committed.lock().logs.clear();
    let sweeper =
        Sweeper { catalog: &cluster.catalog, claims: &cluster.claims, window: Duration::ZERO };
    for _ in 0..3 {
        cluster.make_point(crate::PointKind::Full).await.unwrap();
        sweeper.sweep(&cluster, cluster.platform.time()).await.unwrap();
    }
    let left = std::fs::read_dir(directory.path().join("my logs")).unwrap();
    let mut left = Vec::from_iter(left.map(|entry| entry.unwrap().file_name()));
    left.sort();
    assert_eq!(left, ["claims", "points"]);
}
