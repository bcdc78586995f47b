//! Wakes a background thread when its work is due. An idle node sets no alarm, and so never wakes.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Alarm {
    state: Mutex<State>,
    changed: Condvar,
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
        }
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.changed.notify_one();
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    /// For a simulation, which calls this instead of `wait` each time that `elapsed` has passed.
    #[cfg(test)]
    pub fn is_due_after(&self, elapsed: Duration) -> bool {
        let mut state = self.state.lock();
        state.delay = state.delay.map(|delay| delay.saturating_sub(elapsed));
        !state.stopped && state.delay.take_if(|delay| delay.is_zero()).is_some()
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
