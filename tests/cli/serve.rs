//! Starting, stopping, and being set up.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Server, chiplog, run};

fn serve(dir: &Path, more: &[&str]) -> crate::Ran {
    run(chiplog(&["serve", "--listen", "127.0.0.1:0"]).arg("--data-dir").arg(dir).args(more), b"")
}

#[test]
fn sigterm_and_sigint_stop_it_cleanly() {
    let mut server = Server::start();
    for signal in [Signal::TERM, Signal::INT] {
        server.run("produce t", b"x\n").ok();
        assert_eq!(server.stop(signal).status, Some(0));
        assert!(server.dir.path().join(".kafka_cleanshutdown").exists());
        server.launch(|_| ());
    }
    assert_eq!(server.run("consume t --to end", b"").ok(), b"x\nx\n");
}

#[test]
fn a_start_that_cannot_work_names_the_cause_and_the_cure() {
    let (server, temp) = (Server::start(), TempDir::new().unwrap());
    let (unused, file) = (temp.path().join("unused"), temp.path().join("file"));
    fs::write(&file, "").unwrap();

    run(chiplog(&["serve", "--listen", &server.address]).arg("--data-dir").arg(&unused), b"")
        .fails(1, &["in use", "--listen"]);
    serve(server.dir.path(), &[]).fails(1, &[server.dir(), "in use", "--data-dir"]);
    serve(&file.join("below"), &[]).fails(1, &["file/below", "writable"]);
    serve(&unused, &["--set", "num.partition=3"]).fails(2, &["did you mean num.partitions?"]);
    serve(&unused, &["--set", "num.partitions=0"]).fails(2, &["num.partitions", "from 1 to"]);
    serve(&unused, &["--set", "segment.bytes=1MiB"]).fails(2, &["log.segment.bytes"]);
    serve(&unused, &["--set", "listeners=SSL://:1"]).fails(2, &["ssl.key.location"]);
    serve(&unused, &["--set", "group.consumer.heartbeat.interval.ms=1h"])
        .fails(2, &["less than group.consumer.session.timeout.ms"]);
    serve(&unused, &["--advertise", "0.0.0.0:1"]).fails(2, &["--advertise"]);
    assert!(!unused.exists());
}

#[test]
fn only_a_console_address_that_was_given_must_be_free() {
    // If this fails, something else has the port, which does as well.
    let _usual = TcpListener::bind("127.0.0.1:9080");
    let mut server = Server::start_with(|command| _ = command.env_remove("CHIPLOG_CONSOLE"));
    server.run("produce t", b"x").ok();
    let dir = TempDir::new().unwrap();
    serve(dir.path(), &["--console", &server.address]).fails(1, &["console", "in use"]);
    serve(dir.path(), &["--console", "9080"]).fails(2, &["HOST:PORT"]);
    let log = server.stop(Signal::TERM).stderr;
    assert!(log.contains("cannot serve the console on 127.0.0.1:9080"), "{log}");
}

#[test]
fn a_log_of_json_has_no_other_line() {
    let mut server = Server::start_with(|command| {
        command.args(["--log-format", "json", "--set", "num.io.threads=8"]);
    });
    let log = server.stop(Signal::TERM).stderr;
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    let said = Vec::from_iter(lines.map(|line| format!("{} {}", line["level"], line["message"])));
    assert!(said[0].starts_with("\"WARN\"") && said[0].contains("num.io.threads"), "{log}");
    assert_eq!(said.last().unwrap(), r#""INFO" "Stopped cleanly.""#);
}

#[test]
fn a_directory_with_partitions_but_no_metadata_is_left_untouched() {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("orders-0")).unwrap();
    let changed = || dir.path().metadata().unwrap().modified().unwrap();
    let before = changed();
    serve(dir.path(), &[]).fails(1, &["chiplog.consensus", "--data-dir"]);
    assert_eq!((changed(), dir.path().read_dir().unwrap().count()), (before, 1));
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let temp = TempDir::new().unwrap();
    let file = temp.path().join("server.properties");
    let text = "\u{feff}# é\r\nlog.segment.bytes = 1MiB \r\nlog.roll.ms=1\r\n\r\nlog.durability: CACHED\r\nmessage.max.bytes=1\r\nnum.io.threads=8\r\nnum.io.threads=9";
    fs::write(&file, text).unwrap();
    let mut server = Server::start_with(|command| {
        command.arg("--config").arg(&file).args(["--set", "log.roll.ms=3s"]);
        command.envs([
            ("CHIPLOG_LOG_ROLL_MS", "2"),
            ("CHIPLOG_MESSAGE_MAX_BYTES", "2"),
            ("CHIPLOG_LISTEN", "127.0.0.1:1"),
        ]);
    });
    server.run("topic create t", b"").ok();
    let configs = &server.run("topic describe t --all --json", b"").json()[0]["configs"];
    let found = ["segment.bytes", "durability", "max.message.bytes", "segment.ms"]
        .map(|name| &configs[name]);
    assert_eq!(json!(found), json!(["1048576", "cached", "2", "3000"]));
    assert_eq!(server.stop(Signal::TERM).stderr.matches("num.io.threads").count(), 1);

    fs::write(&file, "\n\nnum.partitions=many\n").unwrap();
    serve(temp.path(), &["--config", file.to_str().unwrap()]).fails(2, &["line 3", "many"]);
}

#[test]
fn an_unreachable_broker_gets_one_line() {
    let mut server = Server::start();
    server.stop(Signal::TERM);
    for command in ["topic list", "produce t", "consume t"] {
        server.run(command, b"").fails(1, &[&server.address, "chiplog serve"]);
    }
}

#[test]
fn a_listener_has_every_address_of_its_host_and_no_other() {
    let of_name = Vec::from_iter(("localhost", 0).to_socket_addrs().unwrap().map(|a| a.ip()));
    let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    let usable =
        Vec::from_iter(loopback.into_iter().filter(|&ip| TcpListener::bind((ip, 0)).is_ok()));
    for (host, meant) in [("localhost", &of_name[..]), ("", &loopback), ("0.0.0.0", &loopback[..1])]
    {
        let mut server = Server::on(TempDir::new().unwrap());
        server.address = format!("{host}:0");
        server.launch(|_| ());
        let first: SocketAddr = server.address.parse().unwrap();
        assert!(first.is_ipv4());
        for &ip in &usable {
            server.address = SocketAddr::new(ip, first.port()).to_string();
            let is_served = server.run("produce t", b"x\n").status == Some(0);
            assert_eq!(is_served, meant.contains(&ip), "{host:?} at {ip}");
        }
    }
}
