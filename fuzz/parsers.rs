//! Gives libFuzzer's inputs to the target in `src/fuzz` that `OTTLA_FUZZ` names. One program, so that it links once.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<ottla::fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("OTTLA_FUZZ").expect("OTTLA_FUZZ names the target");
    ottla::fuzz::TARGETS.iter().find(|(it, _)| *it == name).expect("OTTLA_FUZZ names no target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
