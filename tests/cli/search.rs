//! Finding records with `consume`, and putting them back with `produce`.

use serde_json::json;

use crate::Server;

/// A thousand orders in three partitions, each a millisecond later than the one before.
fn with_orders() -> Server {
    let server = Server::start();
    server.run("topic create t --partitions 3 --config retention.ms=-1", b"").ok();
    let order = |n: u32| {
        let headers = json!({ "shop": if n.is_multiple_of(100) { "a=b" } else { "other" } });
        let (key, value) = (format!("k{}", n % 10), format!("order.{n}."));
        format!(
            "{}\n",
            json!({ "partition": n % 3, "key": key, "value": value, "headers": headers, "timestamp": n })
        )
    };
    let input = String::from_iter((1..=1000).map(order));
    server
        .run("produce t --format json --keep-partitions --compression lz4", input.as_bytes())
        .ok();
    server
}

fn numbers(server: &Server, flags: &str) -> Vec<u32> {
    let printed = String::from_utf8(server.run(&format!("consume t {flags}"), b"").ok()).unwrap();
    printed
        .lines()
        .map(|line| line.trim_matches(|c: char| !c.is_numeric()).parse().unwrap())
        .collect()
}

#[test]
fn filters_and_counts_combine_with_each_other_and_with_a_range() {
    let server = with_orders();
    for (flags, expected) in [
        ("--contains .123. --to end", &[123][..]),
        ("--contains .12.. --to end", &[]),
        ("--contains .123. --limit 1", &[123]),
        ("--key k --to end", &[]),
        ("--key k0 --header shop=a=b --contains r.3 --to end", &[300]),
        ("--header shop --header none --to end", &[]),
        ("--last 4", &[997, 998, 999, 1000]),
        ("--last 4 --limit 2", &[997, 998]),
        ("--last 3 --header shop=a=b", &[800, 900, 1000]),
        ("--last 5 --contains r.7.", &[7]),
        ("--last 2 --key k1 --to 1970-01-01T00:00:00.500Z", &[481, 491]),
        ("--last 9 -p 0 --from 331 --to 99999", &[996, 999]),
        ("--last 0", &[]),
        ("--limit 0", &[]),
        ("-p 1 --limit 3", &[1, 4, 7]),
    ] {
        assert_eq!(numbers(&server, flags), expected, "{flags}");
    }
    let last = server.run("consume t --last 1 --json", b"").json();
    assert_eq!(
        (&last[0]["partition"], &last[0]["headers"]),
        (&json!(1), &json!([["shop", "a=b"]]))
    );
}

#[test]
fn a_limit_commits_exactly_what_was_printed() {
    let server = with_orders();
    let mut all = ["--limit 7", "--limit 500", "--to end"]
        .map(|end| numbers(&server, &format!("--group g {end}")));
    assert_eq!(all.each_ref().map(Vec::len), [7, 500, 493]);
    all[0] = all.concat();
    all[0].sort();
    assert_eq!(all[0], Vec::from_iter(1..=1000));
}

#[test]
fn a_copy_keeps_its_partitions_or_stops_at_the_line_that_cannot() {
    let server = with_orders();
    let copy = server.run("consume t --to end --json", b"").ok();
    server.run("topic create u --partitions 3 --config retention.ms=-1", b"").ok();
    server.run("produce u --format json --keep-partitions", &copy).ok();
    for partition in 0..3 {
        let [t, u] = ["t", "u"]
            .map(|topic| server.run(&format!("consume {topic} -p {partition} --to end"), b"").ok());
        assert!(t == u && !t.is_empty());
    }
    let good = r#"{"value": "x", "partition": 2}"#;
    for (bad, word) in
        [(r#"{"value": "x", "partition": 3}"#, "3"), (r#"{"value": "x"}"#, "\"partition\"")]
    {
        let ran = server
            .run("produce u --format json --keep-partitions", format!("{good}\n{bad}").as_bytes());
        ran.fails(1, &["line 2", word, "1 record written"]);
    }
    server.run("produce u --keep-partitions", b"x").fails(2, &["--format json"]);
}
