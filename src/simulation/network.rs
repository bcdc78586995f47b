//! Connections that deliver late, hold their bytes while a link is cut, or break and lose them. A request may also
//! arrive a second time, on another connection.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use crate::net::{Accepted, Incoming, Network, Socket};

/// Clients are host 0, and node 1 is host 1.
pub type Host = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    /// The first host cannot use connections that it opens to the second, as behind a firewall.
    Connections(Host, Host),
    /// Nothing that the first sends reaches the second.
    Packets(Host, Host),
}

/// One direction of a connection.
struct Pipe {
    opened: (Host, Host),
    flow: (Host, Host),
    /// Where it goes, if it carries requests.
    address: Option<String>,
    /// Each with the tick at which it arrives. An empty one is the end.
    in_flight: VecDeque<(u64, Bytes)>,
    arrived: VecDeque<Bytes>,
    reader: Option<Waker>,
}

pub struct Repeat {
    pub from: Host,
    pub address: String,
    pub frame: Bytes,
}

/// Kafka's protocol promises a client nothing for most requests that arrive twice. It does for Produce, TxnOffsetCommit
/// and EndTxn from these versions on.
fn is_repeatable(from: Host, bytes: &Bytes) -> bool {
    let mut header = &bytes[..];
    let is_whole = header.try_get_u32().is_ok_and(|size| size as usize == header.len() && size >= 4);
    is_whole && (from != 0 || matches!((header.get_i16(), header.get_i16()), (0, 12..) | (26 | 28, 5..)))
}

#[derive(Default)]
pub struct Wires {
    pub cuts: BTreeSet<Cut>,
    /// In ticks. One message in a hundred takes up to this long.
    pub worst_delay: u64,
    /// Of a thousand requests.
    pub repeat_rate: u16,
    /// Each with the tick at which it is sent.
    pub repeats: Vec<(u64, Repeat)>,
    tick: u64,
    pipes: BTreeMap<u64, Pipe>,
    last_pipe: u64,
    listeners: BTreeMap<String, mpsc::UnboundedSender<Accepted>>,
    /// Sums up every delivery, so that two runs can be compared.
    trace: DefaultHasher,
}

impl Wires {
    pub fn tick(&mut self) {
        self.tick += 1;
        for pipe in self.pipes.values_mut().filter(|pipe| !pipe.in_flight.is_empty()) {
            let cuts = [Cut::Connections(pipe.opened.0, pipe.opened.1), Cut::Packets(pipe.flow.0, pipe.flow.1)];
            while let Some((_, bytes)) = pipe
                .in_flight
                .pop_front_if(|(due, _)| *due <= self.tick && !cuts.iter().any(|cut| self.cuts.contains(cut)))
            {
                (self.tick, pipe.flow, bytes.len()).hash(&mut self.trace);
                pipe.arrived.push_back(bytes);
                pipe.reader.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    pub fn due_repeats(&mut self) -> Vec<Repeat> {
        self.repeats.extract_if(.., |(due, _)| *due <= self.tick).map(|(_, copy)| copy).collect()
    }

    /// Breaks about half of a host's connections. What they have in flight is lost.
    pub fn reset(&mut self, host: Host) {
        let (salt, involves) = (fastrand::u64(..), |(from, to)| from == host || to == host);
        for (id, pipe) in self.pipes.iter_mut().filter(|(_, pipe)| involves(pipe.opened)) {
            if fastrand::Rng::with_seed(salt ^ id.div_ceil(2)).bool() {
                pipe.in_flight.clear();
                pipe.arrived.push_back(Bytes::new());
                pipe.reader.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    pub fn trace(&self) -> u64 {
        self.trace.finish()
    }

    fn send(&mut self, pipe: u64, bytes: Bytes) {
        // Not from the shared generator: a killed node's sockets close in an order that no seed decides.
        let mut rng = fastrand::Rng::with_seed(self.trace() ^ pipe.rotate_left(32) ^ bytes.len() as u64);
        let due = self.tick + if rng.u8(..100) == 0 { rng.u64(..=self.worst_delay) } else { 0 };
        let Some(Pipe { opened: (from, _), address, in_flight, .. }) = self.pipes.get_mut(&pipe) else { return };
        if let Some(address) = address
            && rng.u16(..1000) < self.repeat_rate
            && is_repeatable(*from, &bytes)
        {
            self.repeats
                .push((due + rng.u64(..600), Repeat { from: *from, address: address.clone(), frame: bytes.clone() }));
        }
        in_flight.push_back((due, bytes));
    }

    fn new_pipe(&mut self, opened: (Host, Host), flow: (Host, Host), address: Option<String>) -> u64 {
        self.last_pipe += 1;
        self.pipes.insert(
            self.last_pipe,
            Pipe { opened, flow, address, in_flight: VecDeque::new(), arrived: VecDeque::new(), reader: None },
        );
        self.last_pipe
    }
}

struct End {
    wires: Arc<Mutex<Wires>>,
    reads: u64,
    writes: u64,
}

impl AsyncRead for End {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut wires = self.wires.lock();
        let pipe = wires.pipes.get_mut(&self.reads).unwrap();
        let Some(bytes) = pipe.arrived.front_mut() else {
            pipe.reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        let count = bytes.len().min(buffer.remaining());
        buffer.put_slice(&bytes[..count]);
        bytes.advance(count);
        pipe.arrived.pop_front_if(|bytes| count > 0 && bytes.is_empty());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !bytes.is_empty() {
            self.wires.lock().send(self.writes, Bytes::copy_from_slice(bytes));
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let mut wires = self.wires.lock();
        wires.send(self.writes, Bytes::new());
        let unread = wires.pipes.remove(&self.reads);
        drop((wires, unread));
    }
}

/// The network as one host sees it.
#[derive(Clone)]
pub struct Interface {
    pub wires: Arc<Mutex<Wires>>,
    pub host: Host,
}

pub fn ip(host: Host) -> String {
    format!("10.0.0.{host}")
}

impl Interface {
    pub fn listen(&self, address: String) -> Incoming {
        let (sender, mut accepted) = mpsc::unbounded_channel();
        let replaced = self.wires.lock().listeners.insert(address, sender);
        drop(replaced);
        futures_util::stream::poll_fn(move |context| accepted.poll_recv(context)).map(Ok).boxed()
    }
}

impl Network for Interface {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        Box::pin(async move {
            let local_address: SocketAddr = address.parse().map_err(io::Error::other)?;
            let (from, to) = (self.host, address.split(['.', ':']).nth(3).unwrap().parse().unwrap());
            let cuts = [Cut::Connections(from, to), Cut::Packets(from, to), Cut::Packets(to, from)];
            while cuts.iter().any(|cut| self.wires.lock().cuts.contains(cut)) {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
            let mut wires = self.wires.lock();
            let (there, back) = (
                wires.new_pipe((from, to), (from, to), Some(address.to_owned())),
                wires.new_pipe((from, to), (to, from), None),
            );
            let listener = wires.listeners.get(address).cloned();
            drop(wires);
            let end = |reads, writes| Box::new(End { wires: self.wires.clone(), reads, writes }) as Socket;
            let (ours, theirs) = (end(back, there), end(there, back));
            let accepted =
                Accepted { socket: theirs, address: format!("{}:1", ip(from)).parse().unwrap(), local_address };
            listener
                .and_then(|listener| listener.send(accepted).ok())
                .map(|()| ours)
                .ok_or(io::ErrorKind::ConnectionRefused.into())
        })
    }
}
