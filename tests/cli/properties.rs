//! Properties files in the encodings that editors really save.

use std::fs;

use tempfile::{NamedTempFile, TempDir};

use crate::{Ran, Server, chiplog, run};

const PASSWORD: &str = "sésame";

fn client_properties(password: &str) -> String {
    format!(
        "# Généré pour l'équipe\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n\
         sasl.username=admin\nsasl.password={password}\n"
    )
}

fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(|c| u8::try_from(c).unwrap()).collect()
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

/// Runs a command whose last argument is a file with these bytes.
fn run_with(args: &[&str], bytes: &[u8]) -> Ran {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    run(chiplog(args).arg(file.path()), b"")
}

#[test]
fn a_password_is_the_same_however_its_file_was_saved() {
    let server = Server::start_with(|command| {
        command
            .args(["--set=listeners=SASL_PLAINTEXT://:0", "--set=sasl.initial.user=admin"])
            .arg("--set=sasl.enabled.mechanisms=PLAIN")
            .env("CHIPLOG_SASL_INITIAL_PASSWORD", PASSWORD);
    });
    let log_in = |bytes: &[u8]| {
        run_with(&["topic", "list", "-b", &server.address, "--command-config"], bytes)
    };
    let clean = client_properties(PASSWORD);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for bytes in [
        clean.clone().into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        windows.clone().into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        latin1(&client_properties(r"s\u00e9same")),
        // A comment in Latin-1 does not change how the other lines are decoded.
        [latin1("# café\n"), clean.clone().into_bytes(), latin1("# café")].concat(),
    ] {
        log_in(&bytes).ok();
    }
    log_in(client_properties("sesame").as_bytes()).fails(1, &["admin"]);
}

#[test]
fn a_setting_that_does_not_decode_is_refused_by_its_line_and_is_not_shown() {
    let (dir, text) = (TempDir::new().unwrap(), client_properties(PASSWORD));
    let server = Server::start();
    let commands: [&[&str]; 3] = [
        &["serve", "--temporary", "--config"],
        &["adopt", dir.path().to_str().unwrap(), "--config"],
        &["topic", "list", "-b", &server.address, "--command-config"],
    ];
    let cases = [
        (latin1(&text), ["line 5", "not valid UTF-8"]),
        (latin1("a=1\nsasl.password=sesamé"), ["line 2", "not valid UTF-8"]),
        (latin1("a=1\r\nclé=sesame\r\n"), ["line 2", "not valid UTF-8"]),
        // An editor has read Latin-1 as UTF-8, and saved the result.
        (text.replace('é', "\u{fffd}").into_bytes(), ["line 5", "not valid UTF-8"]),
        (utf16(&text, u16::to_le_bytes), ["line 2", "UTF-16"]),
        (utf16(&text, u16::to_be_bytes), ["line 1", "UTF-16"]),
    ];
    for command in commands {
        for (bytes, words) in &cases {
            let ran = run_with(command, bytes);
            ran.fails(2, words);
            assert!(!ran.stderr.contains("sam"), "{}", ran.stderr);
        }
    }
}
