//! The memory that connections may hold. Each has a little of its own, and takes the rest from the node's pools.
//!
//! A request gets all that it needs at once, and none is held while more is awaited, so waiting cannot deadlock. The
//! pools are apart so that neither a few huge requests nor unread answers can hold ordinary requests up.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// For requests, and as much for answers.
pub const OWN_BYTES: usize = 64 << 10;
const ORDINARY_BYTES: usize = 2 << 20;
/// While memory is short, a connection must move an eighth of what it holds in this time.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often a connection that holds memory looks whether it should.
pub const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

struct Pool {
    /// In KiB.
    free: Semaphore,
    size: u32,
    waiting: AtomicUsize,
}

impl Pool {
    /// What is larger than the pool gets all of it.
    fn units(&self, bytes: usize) -> u32 {
        bytes.div_ceil(1024).min(self.size as usize) as u32
    }

    fn is_awaited(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }
}

pub struct Memory {
    ordinary: Pool,
    huge: Pool,
    answers: Pool,
}

impl Memory {
    pub fn new(bytes: usize) -> Memory {
        let [ordinary, huge, answers] = [4, 2, 4].map(|parts| {
            let size = (bytes / parts / 1024).max(1);
            Pool { free: Semaphore::new(size), size: size as u32, waiting: AtomicUsize::new(0) }
        });
        Memory { ordinary, huge, answers }
    }
}

struct Held<'a>(&'a Pool, SemaphorePermit<'a>);

impl Held<'_> {
    /// Returns false if that would mean waiting.
    fn grow_to(&mut self, bytes: usize) -> bool {
        let Held(pool, permit) = self;
        let missing = pool.units(bytes).saturating_sub(permit.num_permits() as u32);
        missing == 0 || pool.free.try_acquire_many(missing).map(|more| permit.merge(more)).is_ok()
    }
}

struct Waiter<'a>(&'a Pool);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

/// One connection's part.
pub struct Share<'a> {
    memory: &'a Memory,
    /// It is kept from one large request to the next, with the buffer that it pays for.
    for_requests: Option<Held<'a>>,
    awaited: Option<BoxFuture<'a, Option<Held<'a>>>>,
    for_answers: Option<Held<'a>>,
    /// What it has moved since then, and whether that was too little the time before.
    since: Instant,
    pub moved: usize,
    is_slow: bool,
}

impl<'a> Share<'a> {
    pub fn new(memory: &'a Memory) -> Share<'a> {
        let since = Instant::now();
        Share { memory, for_requests: None, awaited: None, for_answers: None, since, moved: 0, is_slow: false }
    }

    pub fn holds_any(&self) -> bool {
        self.for_requests.is_some() || self.for_answers.is_some()
    }

    pub fn is_waiting(&self) -> bool {
        self.awaited.is_some()
    }

    /// The connection has done what it held memory for, or has yet to begin.
    pub fn start_afresh(&mut self) {
        (self.since, self.moved, self.is_slow) = (Instant::now(), 0, false);
    }

    /// Whether it holds this much for a request, or could take it at once.
    pub fn try_reserve(&mut self, bytes: usize) -> bool {
        let fits = |held: &&mut Held<'_>| bytes <= ORDINARY_BYTES || std::ptr::eq(held.0, &self.memory.huge);
        bytes <= OWN_BYTES || self.for_requests.as_mut().filter(fits).is_some_and(|held| held.grow_to(bytes))
    }

    /// Gives back what it holds for requests, and waits its turn.
    pub fn poll_reserve(&mut self, bytes: usize, context: &mut Context<'_>) -> Poll<()> {
        self.for_requests = None;
        let pool = if bytes <= ORDINARY_BYTES { &self.memory.ordinary } else { &self.memory.huge };
        let awaited = self.awaited.get_or_insert_with(|| {
            Box::pin(async move {
                if let Ok(permit) = pool.free.try_acquire_many(pool.units(bytes)) {
                    return Some(Held(pool, permit));
                }
                pool.waiting.fetch_add(1, Ordering::Relaxed);
                let _waiter = Waiter(pool);
                pool.free.acquire_many(pool.units(bytes)).await.ok().map(|permit| Held(pool, permit))
            })
        });
        (self.for_requests, self.awaited) = (ready!(awaited.as_mut().poll(context)), None);
        if self.for_answers.is_none() {
            self.start_afresh();
        }
        Poll::Ready(())
    }

    pub fn stop_waiting(&mut self) {
        self.awaited = None;
    }

    /// Whether others wait for what it holds for requests.
    pub fn is_in_the_way(&self) -> bool {
        self.for_requests.as_ref().is_some_and(|held| held.0.is_awaited())
    }

    pub fn release(&mut self) {
        self.for_requests = None;
    }

    /// For answers that the socket does not take. They exist already, so there is no waiting: false is for no room.
    pub fn keep_answers(&mut self, bytes: usize) -> bool {
        if bytes <= OWN_BYTES {
            self.for_answers = None;
            return true;
        }
        if !self.holds_any() {
            self.start_afresh();
        }
        let pool = &self.memory.answers;
        self.for_answers = self.for_answers.take().or_else(|| Some(Held(pool, pool.free.try_acquire_many(0).ok()?)));
        self.for_answers.as_mut().is_some_and(|held| held.grow_to(bytes))
    }

    pub fn are_answers_short(&self) -> bool {
        self.memory.answers.free.available_permits() < self.memory.answers.size as usize / 2
    }

    /// Whether the connection must go, because it is slow with memory that is short.
    pub fn is_hoarding(&mut self, now: Instant) -> bool {
        if now >= self.since + PATIENCE {
            let held: usize =
                self.for_requests.iter().chain(&self.for_answers).map(|it| it.1.num_permits() * 1024).sum();
            (self.is_slow, self.since, self.moved) = (self.moved < held / 8, now, 0);
        }
        self.is_slow && (self.is_in_the_way() || (self.for_answers.is_some() && self.are_answers_short()))
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    const MIB: usize = 1 << 20;

    fn reserve(share: &mut Share<'_>, bytes: usize) -> bool {
        share.try_reserve(bytes) || share.poll_reserve(bytes, &mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn only_a_slow_holder_that_others_wait_for_must_go() {
        let memory = Memory::new(8 * MIB);
        let [mut slow, mut quick, mut late, mut huge] = [(); 4].map(|()| Share::new(&memory));
        assert!(reserve(&mut slow, MIB) && reserve(&mut quick, MIB) && reserve(&mut huge, 100 * MIB));
        (slow.moved, quick.moved) = (MIB / 9, MIB / 8);
        let later = Instant::now() + PATIENCE;
        assert!(!slow.is_hoarding(later));
        assert!(reserve(&mut late, OWN_BYTES) && !reserve(&mut late, MIB));
        assert_eq!([&mut slow, &mut quick, &mut huge].map(|it| it.is_hoarding(later)), [true, false, false]);
        drop(slow);
        assert!(reserve(&mut late, MIB) && !quick.is_in_the_way());
    }

    #[test]
    fn unread_answers_have_a_bound_of_their_own() {
        let memory = Memory::new(8 * MIB);
        let [mut first, mut second] = [(); 2].map(|()| Share::new(&memory));
        assert!(first.keep_answers(3 * MIB / 2) && !second.keep_answers(MIB) && second.keep_answers(OWN_BYTES));
        assert!(reserve(&mut second, 2 * MIB) && first.is_hoarding(Instant::now() + PATIENCE));
        assert!(first.keep_answers(0) && second.keep_answers(MIB));
    }
}
