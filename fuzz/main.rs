//! The program that `./bootstrap.sh fuzz` builds. `FUZZ_TARGET` names what it tests.

#![no_main]

use std::sync::LazyLock;

use agentlab::fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.into_iter().find(|(name, _)| *name == wanted);
    found
        .expect("FUZZ_TARGET must name a folder in fuzz/inputs")
        .1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
