//! Decides when a connection polls for its next request instead of sleeping.
//!
//! A client that is close by, and sends each request when it has the last answer, spends most of its time waiting for
//! a thread of ours to wake up. So once several requests have followed that closely, the next is polled for.

use std::time::Duration;

use tokio::time::Instant;

/// A wrong guess costs one window, and is made at most once in so many requests.
const PROMPT_REQUESTS: u8 = 8;

pub struct Pace {
    window: Duration,
    answered_at: Option<Instant>,
    /// How many requests in a row have come within the window.
    prompt: u8,
}

impl Pace {
    /// A window of zero turns polling off.
    pub fn new(window: Duration) -> Pace {
        Pace { window, answered_at: None, prompt: 0 }
    }

    /// The connection has nothing left to do.
    pub fn answered(&mut self, now: Instant) {
        self.answered_at = Some(now);
    }

    /// A client that has not waited for its answers gains nothing from polling.
    pub fn asked(&mut self, now: Instant) {
        let is_prompt = self.answered_at.take().is_some_and(|then| now < then + self.window);
        self.prompt = if is_prompt { self.prompt.saturating_add(1) } else { 0 };
    }

    pub fn expects_request(&self, now: impl FnOnce() -> Instant) -> bool {
        self.prompt >= PROMPT_REQUESTS && self.answered_at.is_some_and(|then| now() < then + self.window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it polls after answering the last of requests that each follow an answer by so many microseconds.
    fn polls(window: u64, gaps: &[Option<u64>], waited: u64) -> bool {
        let (mut pace, mut now) = (Pace::new(Duration::from_micros(window)), Instant::now());
        for gap in gaps {
            gap.inspect(|_| pace.answered(now));
            now += Duration::from_micros(gap.unwrap_or(0));
            pace.asked(now);
        }
        pace.answered(now);
        pace.expects_request(|| now + Duration::from_micros(waited))
    }

    #[test]
    fn only_a_client_that_keeps_following_closely_is_polled_for_and_only_for_the_window() {
        let prompt = [Some(99); 8];
        assert!(polls(100, &prompt, 99));
        assert!(!polls(100, &prompt, 100) && !polls(100, &prompt[1..], 0) && !polls(0, &[Some(0); 8], 0));
        for lapse in [Some(100), None] {
            assert!(!polls(100, &[&prompt[..], &[lapse], &prompt[1..]].concat(), 0));
        }
    }
}
