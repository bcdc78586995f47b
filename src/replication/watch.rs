//! Tells waiting fetches which of their partitions changed, and background work when it is due. Nothing is polled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// What partitions tell the node's background work.
#[derive(Default)]
pub struct Signals {
    pub review_due: Notify,
    /// There is a new image, or a partition has taken a role late.
    pub roles_changed: watch::Sender<()>,
}

/// One fetch session's news: the slots of its partitions that changed.
pub struct Inbox(Mutex<(Vec<usize>, Option<Waker>)>, Serial);

/// Sessions are woken oldest first, so that a simulation's order does not depend on addresses.
type Serial = u64;

impl Default for Inbox {
    fn default() -> Inbox {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Inbox(Mutex::default(), NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Inbox {
    pub fn take(&self) -> Vec<usize> {
        std::mem::take(&mut self.0.lock().0)
    }

    pub fn poll_news(&self, context: &mut Context<'_>) -> Poll<()> {
        let (slots, waker) = &mut *self.0.lock();
        if slots.is_empty() {
            *waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub fn post(&self, slot: usize) {
        let waker = {
            let (slots, waker) = &mut *self.0.lock();
            slots.push(slot);
            waker.take()
        };
        waker.into_iter().for_each(Waker::wake);
    }
}

/// The sessions that wait for one partition. Each is told once, and must then watch again.
#[derive(Default)]
pub struct Watchers(Mutex<BTreeMap<Serial, (Arc<Inbox>, usize)>>);

impl Watchers {
    pub fn add(&self, inbox: &Arc<Inbox>, slot: usize) {
        self.0.lock().insert(inbox.1, (inbox.clone(), slot));
    }

    pub fn remove(&self, inbox: &Arc<Inbox>) {
        self.0.lock().remove(&inbox.1);
    }

    pub fn notify(&self) {
        let mut watchers = self.0.lock();
        while let Some((_, (inbox, slot))) = watchers.pop_first() {
            inbox.post(slot);
        }
    }
}
