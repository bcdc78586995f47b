//! Tells waiting fetches which of their partitions changed, so that nothing is polled.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;

/// One fetch session's news: the slots of its partitions that changed.
#[derive(Default)]
pub struct Inbox(Mutex<(Vec<usize>, Option<Waker>)>);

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
pub struct Watchers(Mutex<HashMap<usize, (Arc<Inbox>, usize)>>);

fn key(inbox: &Arc<Inbox>) -> usize {
    Arc::as_ptr(inbox).addr()
}

impl Watchers {
    pub fn add(&self, inbox: &Arc<Inbox>, slot: usize) {
        self.0.lock().insert(key(inbox), (inbox.clone(), slot));
    }

    pub fn remove(&self, inbox: &Arc<Inbox>) {
        self.0.lock().remove(&key(inbox));
    }

    pub fn notify(&self) {
        let mut watchers = self.0.lock();
        if !watchers.is_empty() {
            watchers.drain().for_each(|(_, (inbox, slot))| inbox.post(slot));
        }
    }
}
