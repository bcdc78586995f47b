//! Wakes a background thread when its work is due. An idle node sets no alarm, and so never wakes.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Alarm {
    state: Mutex<State>,
    changed: Condvar,
    #[cfg(test)]
    changed_in_simulation: tokio::sync::Notify,
}

#[derive(Default)]
struct State {
    /// How long the work may wait, once the thread knows of it.
    delay: Option<Duration>,
    stopped: bool,
}

impl Alarm {
    pub fn ring(&self) {
        self.ring_within(Duration::ZERO);
    }

    pub fn ring_within(&self, delay: Duration) {
        let mut state = self.state.lock();
        if state.delay.is_none_or(|set| delay < set) {
            state.delay = Some(delay);
            drop(state);
            self.changed.notify_one();
            #[cfg(test)]
            self.changed_in_simulation.notify_waiters();
        }
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.changed.notify_one();
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    /// The same as `wait`, on simulated time.
    #[cfg(test)]
    pub async fn rung(&self) -> bool {
        loop {
            let (changed, delay) = (self.changed_in_simulation.notified(), self.state.lock().delay);
            match delay {
                None => changed.await,
                Some(delay) if tokio::time::timeout(delay, changed).await.is_ok() => {}
                Some(_) => {
                    self.state.lock().delay = None;
                    return !self.is_stopped();
                }
            }
        }
    }

    /// Blocks until the alarm rings, and returns false once it is stopped.
    pub fn wait(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.delay.is_none() && !state.stopped);
        if let Some(delay) = state.delay.filter(|delay| !delay.is_zero()) {
            let unchanged = |state: &mut State| state.delay == Some(delay) && !state.stopped;
            self.changed.wait_while_until(&mut state, unchanged, Instant::now() + delay);
        }
        state.delay = None;
        !state.stopped
    }
}

#[derive(Default)]
pub struct Alarms {
    pub commit: Alarm,
    pub write_behind: Alarm,
    pub checkpoint: Alarm,
    pub retention: Alarm,
    pub compaction: Alarm,
}
