//! What broker processes take of the machine.

use std::io::Write;
use std::time::Instant;

use crate::support::process::Broker;

/// User and system time. `/proc` counts it in steps of 10 ms, which is more than some measurements take.
#[allow(unsafe_code)]
fn cpu_seconds(broker: &Broker) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call only writes to the variable that it is given.
    let status = unsafe {
        libc::clock_getcpuclockid(broker.pid() as libc::pid_t, &mut clock) | libc::clock_gettime(clock, &mut time)
    };
    assert_eq!(status, 0);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// In seconds.
#[derive(Clone, Copy)]
pub struct Spent {
    pub time: f64,
    pub cpu: f64,
}

/// How long `work` takes, and the CPU time of all `nodes` meanwhile.
pub fn spent<T>(nodes: &[Broker], work: impl FnOnce() -> T) -> (Spent, T) {
    let cpu = || nodes.iter().map(cpu_seconds).sum::<f64>();
    let (before, started) = (cpu(), Instant::now());
    let result = work();
    (Spent { time: started.elapsed().as_secs_f64(), cpu: cpu() - before }, result)
}

pub fn millis(work: impl FnOnce()) -> f64 {
    spent(&[], work).0.time * 1e3
}

pub fn anonymous_mb(nodes: &[Broker]) -> f64 {
    nodes.iter().map(|node| node.memory_mb("RssAnon:")).sum()
}

/// Virtual machines hand free memory back to their host, and its next use is then slow. This takes back half as
/// much again as is about to be written.
pub fn reclaim_memory(broker: &Broker, written_bytes: usize) {
    rustix::fs::sync();
    let (chunk, files) = (vec![1; 4 << 20], [(); 2].map(|()| tempfile::tempfile_in(broker.home.path()).unwrap()));
    std::thread::scope(|scope| {
        for mut file in &files {
            let chunk = &chunk;
            scope.spawn(move || (0..written_bytes / 4 * 3 / chunk.len()).for_each(|_| file.write_all(chunk).unwrap()));
        }
    });
}
