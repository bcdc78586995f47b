//! How far background work lags behind appends: when it is due, and when producers must pause.

/// Bytes appended since start-up, counted by what they still oblige us to do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Put in the journal, with its padding. Uncommitted ones are held in memory.
    pub journaled: u64,
    /// Left in a segment's write buffer.
    pub buffered: u64,
    /// Put in any log. Recovery scans those that no checkpoint covers.
    pub appended: u64,
}

/// The background jobs, each of which settles all that was appended before it began.
#[derive(Clone, Copy, Debug)]
pub enum Job {
    Commit,
    WriteBehind,
    Checkpoint,
}

const MEMORY_DUE_BYTES: u64 = 8 << 20;
/// Recovery scans a segment faster than it replays the journal. But in page-cache mode these bytes are
/// dirty, and too many would make the kernel throttle appends.
const SCANNED_PER_JOURNALED: u64 = 4;
/// Producers pause once a job is this many times overdue.
const PAUSE_FACTOR: u64 = 4;

#[derive(Debug)]
pub struct Backlog {
    journal_bytes: u64,
    pub totals: Totals,
    /// The totals when each job last began, and when the last finished one began.
    begun: [Totals; 3],
    settled: [Totals; 3],
}

impl Backlog {
    pub fn new(journal_bytes: u64) -> Backlog {
        Backlog { journal_bytes, totals: Totals::default(), begun: Default::default(), settled: Default::default() }
    }

    pub fn begin(&mut self, job: Job) {
        self.begun[job as usize] = self.totals;
    }

    pub fn finish(&mut self, job: Job) {
        self.settled[job as usize] = self.begun[job as usize];
    }

    pub fn is_due(&self, job: Job) -> bool {
        self.exceeds(job, &self.begun, 1)
    }

    pub fn is_congested(&self) -> bool {
        [Job::Commit, Job::WriteBehind, Job::Checkpoint]
            .into_iter()
            .any(|job| self.exceeds(job, &self.settled, PAUSE_FACTOR))
    }

    fn exceeds(&self, job: Job, marks: &[Totals; 3], factor: u64) -> bool {
        let (now, then) = (&self.totals, &marks[job as usize]);
        match job {
            Job::Commit => now.journaled - then.journaled >= factor * MEMORY_DUE_BYTES,
            Job::WriteBehind => now.buffered - then.buffered >= factor * MEMORY_DUE_BYTES,
            Job::Checkpoint => {
                now.journaled - then.journaled >= factor * self.journal_bytes
                    || now.appended - then.appended >= factor * self.journal_bytes * SCANNED_PER_JOURNALED
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_pause_until_an_overdue_checkpoint_has_finished() {
        let mut backlog = Backlog::new(1000);
        backlog.totals.journaled = 999;
        assert!(!backlog.is_due(Job::Checkpoint));
        backlog.totals.journaled = 1000;
        assert!(backlog.is_due(Job::Checkpoint) && !backlog.is_congested());
        backlog.begin(Job::Checkpoint);
        assert!(!backlog.is_due(Job::Checkpoint));
        backlog.totals.journaled = 4000;
        assert!(backlog.is_congested());
        backlog.finish(Job::Checkpoint);
        assert!(backlog.is_due(Job::Checkpoint) && !backlog.is_congested());
    }
}
