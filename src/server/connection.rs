//! One connection, on one task: read, start requests, and write their answers in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep};

use super::inbox::{Head, Inbox};
use super::memory::{Memory, OWN_BYTES, REVIEW_INTERVAL, Share};
use super::outbox::Outbox;
use super::pace::Pace;
use crate::api::{self, Client, Started};
use crate::wire::{self, WireError};

/// Past any of these, no further request starts.
const MAX_IN_FLIGHT: usize = 1024;
const MAX_IN_FLIGHT_BYTES: usize = 16 << 20;
const MAX_REPLY_MEMORY: usize = 256 << 10;
const MAX_UNSENT_BYTES: usize = 1 << 20;
/// Other connections get a turn after this many bytes, in and out.
const TURN_BYTES: usize = 1 << 20;
/// After this long in silence a connection gives its buffers back.
const QUIET: Duration = Duration::from_secs(5);
/// While memory is short, a large request may hold its share for this long before it is answered.
const MAX_LARGE_WAIT: Duration = Duration::from_secs(30);
/// How long an ending connection may take to answer what it has begun.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// The client sends no more, but what it has sent is served.
    EndOfInput,
    /// No further request starts.
    Closing,
}

enum Event {
    /// A request may start.
    Frame,
    Closed,
}

struct InFlight<'a> {
    started: Started<'a>,
    /// Of its request.
    size: usize,
    api_key: i16,
    since: Instant,
}

struct Connection<'a, S> {
    stream: S,
    client: &'a Client,
    inbox: Inbox,
    outbox: Outbox,
    share: Share<'a>,
    pace: Pace,
    /// A request has needed the node's memory since the timer last looked.
    had_large_request: bool,
    /// When the last request started, if it did.
    large_since: Option<Instant>,
    /// In request order.
    replies: VecDeque<InFlight<'a>>,
    in_flight_bytes: usize,
    reply_memory: usize,
    /// The one request in flight does not overlap.
    exclusive: bool,
    phase: Phase,
    timer: Pin<&'a mut Sleep>,
    login_deadline: Instant,
    /// The client is over its quota.
    paused_until: Option<Instant>,
    /// When the timer last found that bytes had moved, and whether more have since.
    last_active: Instant,
    active: bool,
    turn_bytes: usize,
}

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    client: &Client,
    memory: &Memory,
    login_deadline: Instant,
    mut stopping: watch::Receiver<bool>,
) {
    let (timer, Some(framing)) = (pin!(sleep(Duration::ZERO)), client.framing()) else { return };
    let mut connection = Connection {
        stream,
        client,
        inbox: Inbox::new(framing),
        outbox: Outbox::default(),
        share: Share::new(memory),
        pace: Pace::new(client.entrance.node.config.limits.busy_poll),
        had_large_request: false,
        large_since: None,
        replies: VecDeque::new(),
        in_flight_bytes: 0,
        reply_memory: 0,
        exclusive: false,
        phase: Phase::Open,
        timer,
        login_deadline,
        paused_until: None,
        last_active: Instant::now(),
        active: true,
        turn_bytes: 0,
    };
    let is_stopping = stopping.clone();
    let mut stop = pin!(stopping.wait_for(|stopping| *stopping).map(drop).fuse());
    loop {
        let event = poll_fn(|context| {
            let event = connection.poll(context);
            if event.is_pending() && connection.pace.expects_request(Instant::now) {
                // Any other thread may go first, and so may any other task. The runtime then polls the sockets.
                std::thread::yield_now();
                let _ = pin!(tokio::task::yield_now()).poll(context);
            }
            if event.is_ready() || stop.as_mut().poll(context).is_pending() {
                return event;
            }
            connection.stop();
            connection.poll(context)
        });
        match event.await {
            Ok(Event::Frame) => connection.start_requests().await,
            // TLS says goodbye, if that takes no waiting.
            Ok(Event::Closed) => return drop(connection.stream.shutdown().now_or_never()),
            Err(error) => return tracing::debug!("the connection from {} broke: {error}", client.address),
        }
        if connection.turn_bytes >= TURN_BYTES {
            connection.turn_bytes = 0;
            tokio::task::yield_now().await;
            // A connection that always has work never gets to poll `stop`.
            if *is_stopping.borrow() {
                connection.stop();
            }
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<'_, S> {
    /// The next frame, unless no request could start now. So memory is taken only for a request that will use it.
    fn head(&mut self) -> Option<Head> {
        let full = self.replies.len() >= MAX_IN_FLIGHT
            || self.in_flight_bytes >= MAX_IN_FLIGHT_BYTES
            || self.reply_memory >= MAX_REPLY_MEMORY
            || self.outbox.len() >= MAX_UNSENT_BYTES;
        let is_paused = self.paused_until.is_some() && self.phase == Phase::Open;
        if self.phase == Phase::Closing || self.exclusive || full || is_paused {
            return None;
        }
        let head = self.inbox.head().inspect_err(|error| self.refuse(error)).ok()?;
        head.filter(|_| self.replies.is_empty() || head.is_some_and(|head| head.overlaps))
    }

    fn has_memory_for(&mut self, head: Head) -> bool {
        self.share.try_reserve(head.memory) || self.client.is_vital()
    }

    async fn start_requests(&mut self) {
        let mut wrote = false;
        while let Some(head) = self.head().filter(|head| head.is_whole && self.has_memory_for(*head)) {
            let (mut frame, is_large) = (self.inbox.take(head.size), head.memory > OWN_BYTES);
            wrote |= head.overlaps;
            if !head.overlaps {
                self.client.set_short_of_memory(self.share.are_answers_short());
                // A request that is parked must not keep an earlier one's large buffer alive.
                if !is_large && self.share.holds_any() {
                    frame = Bytes::copy_from_slice(&frame);
                }
            }
            let (api_key, since) = (wire::api_key_of(&frame).unwrap_or(-1), Instant::now());
            self.pace.asked(since);
            match api::start(self.client, frame).await {
                Ok(Some(reply)) => {
                    self.in_flight_bytes += head.size;
                    self.reply_memory += reply.memory;
                    self.replies.push_back(InFlight { started: reply, size: head.size, api_key, since });
                    self.exclusive = !head.overlaps;
                }
                Ok(None) => self.client.entrance.node.metrics.observe_request(api_key, since.elapsed()),
                Err(error) => self.refuse(&error),
            }
            self.large_since = is_large.then(Instant::now);
            if is_large {
                self.had_large_request = true;
                self.share.start_afresh();
            }
            if !self.exclusive {
                self.end_turn();
            }
        }
        if wrote {
            self.client.submit();
        }
    }

    /// A request has had its effect, and its frame is gone.
    fn end_turn(&mut self) {
        if self.share.is_in_the_way() {
            self.give_memory_back();
        }
        if let Some(time) = self.client.take_pause() {
            self.paused_until = Some(time);
            self.wake_by(time);
        }
    }

    fn give_memory_back(&mut self) {
        self.inbox.shrink();
        self.share.release();
    }

    /// Collects answers and moves bytes, until a request may start or the connection is over.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Event>> {
        loop {
            self.collect_answers(context);
            let written = self.outbox.poll_write(&mut self.stream, context)?;
            if written > 0 {
                self.moved(written);
                if self.replies.is_empty() && self.outbox.is_sent() {
                    self.pace.answered(Instant::now());
                }
            }
            if !self.share.keep_answers(self.outbox.memory()) && !self.client.is_vital() {
                self.refuse(&WireError::Stalled);
                return Poll::Ready(Ok(Event::Closed));
            }
            if self.poll_frame(context)?.is_ready() {
                return Poll::Ready(Ok(Event::Frame));
            }
            if self.phase != Phase::Open && self.replies.is_empty() && self.outbox.is_sent() && !self.share.is_waiting()
            {
                return Poll::Ready(Ok(Event::Closed));
            }
            if self.share.holds_any() {
                self.wake_by(Instant::now() + REVIEW_INTERVAL);
            }
            std::task::ready!(self.timer.as_mut().poll(context));
            if !self.on_timer() {
                return Poll::Ready(Ok(Event::Closed));
            }
        }
    }

    /// Reads until a request may start.
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            let mut head = self.head();
            let lacking = head.filter(|head| !self.has_memory_for(*head));
            // Announcing a size earns no place in the queue: the connection's own memory is filled first.
            if lacking.is_some_and(|head| !head.is_whole && !self.inbox.is_full()) {
                head = None;
            } else if let Some(Head { memory, .. }) = lacking {
                if !self.share.is_waiting() {
                    self.give_memory_back();
                }
                head.take_if(|_| self.share.poll_reserve(memory, context).is_pending());
            } else {
                self.share.stop_waiting();
            }
            if head.is_some_and(|head| head.is_whole) {
                return Poll::Ready(Ok(()));
            }
            if self.phase != Phase::Open {
                return Poll::Pending;
            }
            match std::task::ready!(self.inbox.poll_read(head.map_or(0, |head| head.size), &mut self.stream, context))?
            {
                0 => self.end(Phase::EndOfInput),
                read => self.moved(read),
            }
        }
    }

    fn collect_answers(&mut self, context: &mut Context<'_>) {
        while let Some(InFlight { started: Started { reply, memory }, size, api_key, since }) = self.replies.front_mut()
        {
            let Poll::Ready(answer) = reply.as_mut().poll(context) else { return };
            self.client.entrance.node.metrics.observe_request(*api_key, since.elapsed());
            self.in_flight_bytes -= *size;
            self.reply_memory -= *memory;
            self.replies.pop_front();
            match answer {
                Ok(response) => self.outbox.push(response),
                Err(error) => {
                    self.replies.clear();
                    self.refuse(&error);
                }
            }
            if std::mem::take(&mut self.exclusive) {
                self.end_turn();
                match self.client.framing() {
                    Some(framing) => self.inbox.framing = framing,
                    None => self.end(Phase::Closing),
                }
            }
        }
    }

    fn moved(&mut self, bytes: usize) {
        self.turn_bytes += bytes;
        self.share.moved = self.share.moved.saturating_add(bytes);
        // The timer may have been set far ahead, for a connection that was quiet.
        if !std::mem::replace(&mut self.active, true) && self.timer.deadline() > self.last_active + 2 * QUIET {
            self.wake_by(Instant::now() + QUIET);
        }
    }

    fn wake_by(&mut self, time: Instant) {
        if self.phase == Phase::Open && time < self.timer.deadline() {
            self.timer.as_mut().reset(time);
        }
    }

    /// Gives back what is not in use. Returns false if the connection must go, for holding on to what others need.
    fn review_memory(&mut self, now: Instant) -> bool {
        let (served_since, was_used) =
            (self.large_since.filter(|_| self.exclusive), std::mem::take(&mut self.had_large_request));
        if served_since.is_none() && !self.inbox.is_overfull() && (self.share.is_in_the_way() || !was_used) {
            self.give_memory_back();
        }
        if !self.share.is_hoarding(now) || self.client.is_vital() {
            return true;
        }
        // It is not the client that is slow.
        self.client.hurry();
        served_since.is_some_and(|since| now < since + MAX_LARGE_WAIT) && self.outbox.memory() <= OWN_BYTES
    }

    /// Returns false if the connection's time is up.
    fn on_timer(&mut self) -> bool {
        if self.phase != Phase::Open {
            // What it sent before it closed is still to be served.
            self.timer.as_mut().reset(Instant::now() + GRACE);
            return self.phase == Phase::EndOfInput && self.share.is_waiting();
        }
        let (now, max_idle) = (Instant::now(), self.client.max_idle().unwrap_or(Duration::from_secs(1 << 30)));
        let is_waiting = !self.replies.is_empty() || self.paused_until.is_some() || self.share.is_waiting();
        let login_deadline = (!self.client.is_admitted()).then_some(self.login_deadline);
        let is_hoarding = self.share.holds_any() && !self.review_memory(now);
        if is_hoarding || login_deadline.is_some_and(|time| time <= now) {
            self.refuse(&if is_hoarding { WireError::Stalled } else { WireError::SlowLogin });
            return false;
        }
        // A client that waits for this node is not idle.
        if std::mem::take(&mut self.active) || is_waiting {
            self.last_active = now;
        }
        self.paused_until.take_if(|time| *time <= now);
        let mut next = self.last_active + QUIET.min(max_idle / 2);
        if next <= now {
            self.inbox.shrink();
            self.outbox.shrink();
            self.replies.shrink_to_fit();
            next = self.last_active + max_idle;
        }
        self.timer.as_mut().reset(login_deadline.into_iter().chain(self.paused_until).fold(next, Instant::min));
        now < self.last_active + max_idle
    }

    /// The node is stopping. Writes are answered; a parked request would only hold the stop up.
    fn stop(&mut self) {
        if self.exclusive {
            self.replies.clear();
        }
        self.end(Phase::Closing);
    }

    fn refuse(&mut self, error: &WireError) {
        // These have reasons that the node has logged.
        if !matches!(error, WireError::NotStarted | WireError::CutOff | WireError::LoginFailed) {
            tracing::warn!("closing the connection from {}: {error}", self.client.address);
        }
        self.end(Phase::Closing);
    }

    fn end(&mut self, phase: Phase) {
        self.phase = phase;
        self.timer.as_mut().reset(Instant::now() + GRACE);
    }
}
