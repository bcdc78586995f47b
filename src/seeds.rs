//! Runs a seeded test over a range of seeds.

use std::num::NonZero;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use parking_lot::Mutex;

/// A search goes on after a failure, until it has so many.
const MAX_FAILURES: usize = 10;

/// `OTTLA_SEEDS=17..18` replays a failure, and a wider range searches further. The seeds are shared among all cores.
pub fn each_seed(by_default: Range<u64>, run: impl Fn(u64) + Sync) {
    let seeds = std::env::var("OTTLA_SEEDS").map_or(by_default, |seeds| {
        let (first, end) = seeds.split_once("..").expect("OTTLA_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (seeds, failures) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || seeds.lock().next().filter(|_| failures.lock().len() < MAX_FAILURES);
    let work = || {
        let failed = std::iter::from_fn(next).filter(|seed| catch_unwind(AssertUnwindSafe(|| run(*seed))).is_err());
        for replay in failed.map(|seed| format!("OTTLA_SEEDS={seed}..{}", seed + 1)) {
            eprintln!("{replay} has failed");
            failures.lock().push(replay);
        }
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    assert!(failures.lock().is_empty(), "replay with {}", failures.into_inner().join(" or "));
}
