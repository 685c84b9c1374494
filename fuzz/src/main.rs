//! The target that `FUZZ_TARGET` names, under libFuzzer. Without that, it lists them.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use chiplog_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = std::env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        std::process::exit(0)
    };
    TARGETS.iter().find(|target| target.name == name).expect("there is no such target")
});

fn sow() {
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        if let Some(corpus) = std::env::var_os("FUZZ_CORPUS") {
            std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |bytes: &[u8]| { (TARGET.run)(bytes); });
