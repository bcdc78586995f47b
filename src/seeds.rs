//! Runs a seeded test over a range of seeds.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// `OTTLA_SEEDS=17..18` replays a failure, and a wider range searches further.
pub fn each_seed(by_default: Range<u64>, run: impl Fn(u64)) {
    let seeds = std::env::var("OTTLA_SEEDS").map_or(by_default, |seeds| {
        let (first, end) = seeds.split_once("..").expect("OTTLA_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    for seed in seeds {
        let passed = catch_unwind(AssertUnwindSafe(|| run(seed))).is_ok();
        assert!(passed, "replay with OTTLA_SEEDS={seed}..{}", seed + 1);
    }
}
