//! One connection, on one task: read, start requests, and write their answers in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep};

use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::api::{self, Client, Reply};
use crate::wire::WireError;

/// Past any of these, no further request starts.
const MAX_IN_FLIGHT: usize = 1024;
const MAX_IN_FLIGHT_BYTES: usize = 16 << 20;
const MAX_UNSENT_BYTES: usize = 1 << 20;
/// Other connections get a turn after this many bytes, in and out.
const TURN_BYTES: usize = 1 << 20;
/// After this long in silence a connection gives its buffers back.
const QUIET: Duration = Duration::from_secs(5);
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

struct Connection<'a, S> {
    stream: S,
    client: &'a Client,
    inbox: Inbox,
    outbox: Outbox,
    /// In request order, each with its request's size.
    replies: VecDeque<(Reply<'a>, usize)>,
    in_flight_bytes: usize,
    /// The one request in flight does not overlap.
    exclusive: bool,
    phase: Phase,
    timer: Pin<&'a mut Sleep>,
    /// When the timer last found that bytes had moved, and whether more have since.
    last_active: Instant,
    active: bool,
    turn_bytes: usize,
}

pub async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, client: &Client, mut stopping: watch::Receiver<bool>) {
    let timer = pin!(sleep(Duration::ZERO));
    let mut connection = Connection {
        stream,
        client,
        inbox: Inbox::new(client.node.config.max_request_bytes),
        outbox: Outbox::default(),
        replies: VecDeque::new(),
        in_flight_bytes: 0,
        exclusive: false,
        phase: Phase::Open,
        timer,
        last_active: Instant::now(),
        active: true,
        turn_bytes: 0,
    };
    let is_stopping = stopping.clone();
    let mut stop = pin!(stopping.wait_for(|stopping| *stopping).map(drop).fuse());
    loop {
        let event = poll_fn(|context| {
            let event = connection.poll(context);
            if event.is_ready() || stop.as_mut().poll(context).is_pending() {
                return event;
            }
            connection.stop();
            connection.poll(context)
        });
        match event.await {
            Ok(Event::Frame) => connection.start_requests().await,
            Ok(Event::Closed) => return,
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
    /// The size of the next frame, if it is whole and may start now.
    fn startable(&mut self) -> Option<usize> {
        let full = self.replies.len() >= MAX_IN_FLIGHT
            || self.in_flight_bytes >= MAX_IN_FLIGHT_BYTES
            || self.outbox.len() >= MAX_UNSENT_BYTES;
        if self.phase == Phase::Closing || self.exclusive || full {
            return None;
        }
        match self.inbox.peek() {
            Ok(frame) => frame.filter(|frame| self.replies.is_empty() || api::overlaps(frame)).map(<[u8]>::len),
            Err(error) => {
                self.refuse(&error);
                None
            }
        }
    }

    async fn start_requests(&mut self) {
        let mut wrote = false;
        while let Some(size) = self.startable() {
            let frame: Bytes = self.inbox.take(size);
            let overlaps = api::overlaps(&frame);
            wrote |= overlaps;
            match api::start(self.client, frame).await {
                Ok(Some(reply)) => {
                    self.replies.push_back((reply, size));
                    self.in_flight_bytes += size;
                    self.exclusive = !overlaps;
                }
                Ok(None) => {}
                Err(error) => self.refuse(&error),
            }
        }
        if wrote {
            self.client.submit();
        }
    }

    /// Collects answers and moves bytes, until a request may start or the connection is over.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Event>> {
        loop {
            self.collect_answers(context);
            while !self.outbox.is_empty() {
                let before = self.outbox.len();
                let Poll::Ready(()) = self.outbox.poll_write(&mut self.stream, context)? else { break };
                self.moved(before - self.outbox.len());
            }
            if self.startable().is_some() {
                return Poll::Ready(Ok(Event::Frame));
            }
            while self.phase == Phase::Open && self.inbox.wants_more() {
                match self.inbox.poll_read(&mut self.stream, context)? {
                    Poll::Ready(0) => self.end(Phase::EndOfInput),
                    Poll::Ready(read) => self.moved(read),
                    Poll::Pending => break,
                }
                if self.startable().is_some() {
                    return Poll::Ready(Ok(Event::Frame));
                }
            }
            if self.phase != Phase::Open && self.replies.is_empty() && self.outbox.is_empty() {
                return Poll::Ready(Ok(Event::Closed));
            }
            std::task::ready!(self.timer.as_mut().poll(context));
            if !self.on_timer() {
                return Poll::Ready(Ok(Event::Closed));
            }
        }
    }

    fn collect_answers(&mut self, context: &mut Context<'_>) {
        while let Some((reply, size)) = self.replies.front_mut() {
            let Poll::Ready(answer) = reply.as_mut().poll(context) else { return };
            self.in_flight_bytes -= *size;
            self.replies.pop_front();
            self.exclusive = false;
            match answer {
                Ok(response) => self.outbox.push(response),
                Err(error) => {
                    self.replies.clear();
                    self.refuse(&error);
                }
            }
        }
    }

    fn moved(&mut self, bytes: usize) {
        self.turn_bytes += bytes;
        // The timer may have been set far ahead, for a connection that was quiet.
        if !std::mem::replace(&mut self.active, true)
            && self.phase == Phase::Open
            && self.timer.deadline() > self.last_active + 2 * QUIET
        {
            self.timer.as_mut().reset(Instant::now() + QUIET);
        }
    }

    /// Returns false if the connection's time is up.
    fn on_timer(&mut self) -> bool {
        if self.phase != Phase::Open {
            return false;
        }
        let (now, max_idle) = (Instant::now(), self.client.max_idle().unwrap_or(Duration::from_secs(1 << 30)));
        // A client that waits for an answer is not idle.
        if std::mem::take(&mut self.active) || !self.replies.is_empty() {
            self.last_active = now;
            self.timer.as_mut().reset(now + QUIET.min(max_idle / 2));
            return true;
        }
        self.inbox.shrink();
        self.outbox.shrink();
        self.replies.shrink_to_fit();
        self.timer.as_mut().reset(self.last_active + max_idle);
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
        // These two have reasons that the node has logged.
        if !matches!(error, WireError::NotStarted | WireError::CutOff) {
            tracing::warn!("closing the connection from {}: {error}", self.client.address);
        }
        self.end(Phase::Closing);
    }

    fn end(&mut self, phase: Phase) {
        self.phase = phase;
        self.timer.as_mut().reset(Instant::now() + GRACE);
    }
}
