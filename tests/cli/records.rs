//! `produce` and `consume`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::{Server, finish};

#[test]
fn lines_are_the_same_however_the_file_was_saved() {
    let server = Server::start();
    let inputs: [&[u8]; 3] =
        [b"a\n\n\xff b\n", b"\xef\xbb\xbfa\r\n\r\n\xff b\r\n", b"a\n\r\n\xff b"];
    for (topic, input) in inputs.iter().enumerate() {
        server.run(&format!("produce {topic}"), input).ok();
        assert_eq!(server.run(&format!("consume {topic} --to end"), b"").ok(), inputs[0]);
    }
    server.run("produce raw --format raw", inputs[1]).ok();
    assert_eq!(server.run("consume raw --to end", b"").ok(), inputs[1]);
    server.run("produce t", b"\xff\xfea\0\n\0").fails(1, &["UTF-16"]);
    server.run("produce t", b"a\rb\r").fails(1, &["line 1", "carriage returns", "0 records"]);
}

#[test]
fn json_lines_keep_everything_and_can_be_produced_again() {
    let server = Server::start();
    let input = br#"{"key": "", "value": {"a": [1, 2.50]}, "headers": {"h": "1", "h": null}, "timestamp": 5}

        {"value": {"base64": "/wA="}, "headers": [["n", 7]], "timestamp": 6}
        {"key": "k", "value": null, "timestamp": 7}"#;
    server.run("produce a --allow-expired --format json --header from=test", input).ok();
    let copy = server.run("consume a --to end --json", b"").ok();
    assert_eq!(
        server.run("produce b --allow-expired --format json --json", &copy).json(),
        [json!({"topic": "b", "records": 3})]
    );

    let records = server.run("consume b --to end --json", b"").json();
    let fields: Vec<_> = records
        .iter()
        .map(|r| json!([r["timestamp"], r["key"], r["value"], r["headers"]]))
        .collect();
    assert_eq!(
        fields[0],
        json!([5, "", "{\"a\": [1, 2.50]}", [["h", "1"], ["h", null], ["from", "test"]]])
    );
    assert_eq!(fields[1], json!([6, null, {"base64": "/wA="}, [["n", "7"], ["from", "test"]]]));
    assert_eq!(fields[2], json!([7, "k", null, [["from", "test"]]]));
}

#[test]
fn a_bad_line_is_named_and_what_came_before_it_is_written() {
    let server = Server::start();
    let good = "{\"value\": \"a\"}\n\n";
    for (bad, word) in [
        ("{\"vaule\": 1}", "vaule"),
        ("{\"key\": \"k\"}", "value"),
        ("[1]", "object"),
        ("{\"value\":", "EOF"),
    ] {
        server
            .run("produce t --format json", format!("{good}{bad}\n{good}").as_bytes())
            .fails(1, &["line 3", word, "1 record written"]);
    }
    server.run("produce t --key-separator :", b"k:a\nno key\n").fails(1, &["line 2"]);
    server.run("produce t missing.txt", b"").fails(1, &["missing.txt"]);
    server.run("produce t --partition 1", b"a").fails(1, &["partition 1"]);
    server.run("produce t", &vec![b'x'; 2 << 20]).fails(1, &["max.message.bytes"]);
    assert_eq!(server.run("consume t --to end", b"").ok(), b"a\n".repeat(5));
}

#[test]
fn reading_starts_and_stops_at_offsets_and_times() {
    let server = Server::start();
    let days: String = (0..5)
        .map(|day| format!("{{\"value\": {day}, \"timestamp\": {}}}\n", day * 86_400_000))
        .collect();
    server.run("produce t --allow-expired --format json --compression zstd", days.as_bytes()).ok();
    for (range, expected) in [
        ("--from 1 --to 3", "1\n2\n"),
        ("--from 1970-01-02T12:00Z --to 1970-01-05T00:00Z", "2\n3\n"),
        ("--from end --to end", ""),
        ("--from 1h --to end", ""),
    ] {
        assert_eq!(
            server.run(&format!("consume t {range}"), b"").ok(),
            expected.as_bytes(),
            "{range}"
        );
    }
    server.run("consume t --from 6", b"").fails(1, &["ends at 5"]);
    server.run("consume nothing", b"").fails(1, &["nothing", "does not exist"]);
}

#[test]
fn batches_fit_the_topic_and_keys_stay_in_order() {
    let server = Server::start();
    server.run("topic create t --partitions 3 --config segment.bytes=4KiB", b"").ok();
    let input: String = (0..3000).map(|n| format!("{}={n}\n", n % 10)).collect();
    server.run("produce t --key-separator =", input.as_bytes()).ok();
    let by_key = |text: &str| {
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        lines.sort_by_key(|line| line.as_bytes()[0]);
        lines
    };
    let output =
        String::from_utf8(server.run("consume t --to end --key-separator =", b"").ok()).unwrap();
    assert_eq!(by_key(&output), by_key(&input));
    let described = &server.run("topic describe t --json", b"").json()[0];
    assert_eq!(
        described["partitions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|p| p["end"].as_u64().unwrap())
            .sum::<u64>(),
        3000
    );
}

#[test]
fn both_ends_of_a_pipeline_outlive_a_killed_broker_and_a_closed_pipe_is_quiet() {
    let mut server = Server::start();
    server.run("topic create t", b"").ok();
    let [mut producer, mut consumer] =
        ["produce t", "consume t"].map(|line| server.command(line).spawn().unwrap());
    let (mut input, mut output) =
        (producer.stdin.take().unwrap(), BufReader::new(consumer.stdout.take().unwrap()).lines());
    for word in ["one", "two", "three"] {
        writeln!(input, "{word}").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), word);
        server.stop(Signal::KILL);
        server.launch(|_| ());
    }
    drop(output);
    writeln!(input, "four").unwrap();
    drop(input);
    assert_eq!(finish(producer).stderr, "Wrote 4 records to t.\n");
    let ended = finish(consumer);
    assert_eq!((ended.status, ended.stderr.as_str()), (Some(0), ""));
}

#[test]
fn a_line_that_the_topic_refuses_is_named_and_nothing_after_it_is_written() {
    let server = Server::start();
    server.run("topic create t --partitions 3 --config cleanup.policy=compact --config max.message.bytes=500", b"").ok();
    let good = json!({"key": "k", "value": "good"});
    for (bad, word) in [
        (json!({"key": "k", "value": "x".repeat(500)}), "max.message.bytes"),
        (json!({"key": "k", "value": "x", "timestamp": i64::MAX}), "after.max.ms"),
        (json!({"value": "x"}), "no key"),
    ] {
        let input = format!("{good}\n{bad}\n{good}\n");
        server
            .run("produce t --format json", input.as_bytes())
            .fails(1, &["line 2", word, "1 record written"]);
    }
    assert_eq!(server.run("consume t --to end", b"").ok(), b"good\n".repeat(3));
}

#[test]
fn more_partitions_than_the_broker_may_open_files_are_read_in_one_go() {
    let mut server = Server::start();
    server.run("topic create t --partitions 300 --config durability=cached", b"").ok();
    let input: String = (0..3000).map(|n| format!("{n}=x\n")).collect();
    server.run("produce t --key-separator =", input.as_bytes()).ok();
    server.stop(Signal::TERM);
    server.launch(|command| {
        let mut limited = std::process::Command::new("/bin/sh");
        limited
            .args(["-c", "ulimit -n 128 && exec \"$@\"", "sh"])
            .arg(command.get_program())
            .args(command.get_args());
        *command = limited;
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    });
    assert_eq!(server.run("consume t --to end", b"").ok(), b"x\n".repeat(3000));
    server.run("produce other", b"x").ok();
    let log = server.stop(Signal::TERM).stderr;
    assert!(log.ends_with("Stopped cleanly.\n") && !log.contains("WARN"), "{log}");
}
