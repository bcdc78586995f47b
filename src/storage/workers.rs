//! The threads that do storage's blocking work.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::alarm::{Alarm, Alarms};
use super::error::StorageFailed;
use super::store::Storage;
use crate::disk::Space;
use crate::types::Timestamp;

type Job = fn(&Storage) -> Result<(), StorageFailed>;
type AlarmOf = fn(&Alarms) -> &Alarm;

/// One thread each, so that a long checkpoint delays neither commits nor the creation of files.
const JOBS: [(&str, AlarmOf, Job); 5] = [
    (
        "commit",
        |alarms| &alarms.commit,
        |storage| {
            while storage.commit()? {}
            Ok(())
        },
    ),
    ("write-behind", |alarms| &alarms.write_behind, Storage::write_behind),
    ("checkpoint", |alarms| &alarms.checkpoint, |storage| storage.checkpoint(Timestamp::now())),
    (
        "retention",
        |alarms| &alarms.retention,
        |storage| {
            storage.expire(Timestamp::now())?;
            storage.disk.replenish();
            // While the disk is full, this sets the alarm again.
            let _ = storage.check_space(Space::Full);
            if storage.live_logs().iter().any(|log| log.size() > 0) {
                storage.schedule_cleaning();
            }
            Ok(())
        },
    ),
    (
        "compaction",
        |alarms| &alarms.compaction,
        |storage| {
            if storage.compact(Timestamp::now())? {
                storage.alarms.compaction.ring();
            }
            if storage.live_logs().iter().any(|log| log.policy.lock().compaction.is_some() && log.size() > 0) {
                storage.schedule_cleaning();
            }
            Ok(())
        },
    ),
];

/// Dropping this waits for the jobs in progress, and stops the threads.
pub struct Workers {
    storage: Arc<Storage>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn spawn(storage: Arc<Storage>) -> io::Result<Workers> {
        let mut workers = Workers { storage, threads: Vec::new() };
        for (name, alarm, job) in JOBS {
            let storage = workers.storage.clone();
            #[cfg(test)]
            if crate::task::is_simulated() {
                tokio::spawn(simulate(storage, alarm, job));
                continue;
            }
            // Storage has reported the failure that ends a thread, and refuses writes from then on.
            let run = move || while alarm(&storage.alarms).wait() && job(&storage).is_ok() {};
            workers.threads.push(thread::Builder::new().name(name.to_owned()).spawn(run)?);
        }
        Ok(workers)
    }
}

#[cfg(test)]
async fn simulate(storage: Arc<Storage>, alarm: AlarmOf, job: Job) {
    while alarm(&storage.alarms).rung().await {
        // So that a crash can come first.
        tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(..5))).await;
        crate::task::simulated_disk_delay().await;
        if alarm(&storage.alarms).is_stopped() || job(&storage).is_err() {
            return;
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        JOBS.iter().for_each(|(_, alarm, _)| alarm(&self.storage.alarms).stop());
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
