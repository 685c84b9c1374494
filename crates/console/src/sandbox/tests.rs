//! Random sequences of actions in a sandbox.

use fastrand::Rng;
use serde_json::{Value, from_value, json, to_value};

use super::partition::MAX_RECORDS;
use super::session::Sandbox;
use super::settings::SandboxSettings;

fn action(rng: &mut Rng) -> Value {
    let ms = rng.choice([0, 400, 60_000, 86_400_000]);
    match rng.u8(..12) {
        0 => json!({ "do": "configure", "settings": {
            "segment_bytes": rng.choice([1024, 16_384]),
            "index_interval": rng.choice([0, 256]),
            "batch_bytes": rng.choice([1, 200, 900]),
            "linger_ms": rng.choice([0, 10_000]),
            "codec": rng.choice(["none", "snappy", "lz4", "zstd"]),
            "policy": rng.choice(["delete", "compact", "compact,delete"]),
            "retention_bytes": rng.choice([-1, 0, 2048]),
            "bucket": rng.choice(["on", "on", "off"]),
            "durability": rng.choice(["synced", "cached"]),
        } }),
        1 => json!({ "do": "write", "key": "A", "value": rng.bool().then(|| "é".repeat(32)) }),
        2..=4 => json!({ "do": "produce", "count": rng.u8(..40) }),
        5 => json!({ "do": "tick", "ms": ms }),
        6 => json!({ "do": "advance", "ms": ms }),
        7 => json!({ "do": "read", "count": rng.u8(..) }),
        8 => json!({ "do": "seek", "offset": rng.choice([0, 50, u64::MAX]) }),
        _ => json!({ "do": rng.choice(["send", "compact", "cut_power"]) }),
    }
}

#[test]
fn no_order_of_actions_fails_or_draws_what_is_not_there() {
    let mut spans = 0;
    for seed in 0..12 {
        let (mut rng, mut sandbox) =
            (Rng::with_seed(seed), Sandbox::new(SandboxSettings::default()).unwrap());
        for step in 0..80 {
            let action = action(&mut rng);
            let at = format!("seed {seed}, step {step}: {action}");
            sandbox.act(from_value(action).unwrap()).expect(&at);
            let picture = to_value(sandbox.picture("").expect(&at)).unwrap();
            let list = |of: &Value, name| of[name].as_array().unwrap().clone();
            let batches = list(&picture, "segments").into_iter().flat_map(|s| list(&s, "batches"));
            let counted: u64 = batches.map(|batch| batch["records"].as_u64().unwrap()).sum();
            let records = list(&picture, "records").len();
            assert_eq!(counted, records as u64, "{at}");
            assert!(records < MAX_RECORDS + 100, "{at}");
            assert!(picture["consumer"].as_u64() <= picture["ends"]["end"].as_u64(), "{at}");
            let mut reached = picture["start"].as_u64();
            for span in list(&picture, "spans") {
                assert!(span["end"].as_u64() > reached, "{at}");
                (reached, spans) = (span["end"].as_u64(), spans + 1);
            }
            assert!(reached >= picture["ends"]["start"].as_u64(), "{at}");
        }
    }
    assert!(spans > 0);
}
