//! Opens a listener's sockets.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use futures_util::stream::{StreamExt, TryStreamExt, poll_fn, select_all};
use socket2::{Domain, Socket, Type};

use crate::config::Listener;
use crate::net::{Accepted, Incoming};
use crate::types::Endpoint;

const BACKLOG: i32 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {endpoint}: {cause}; {advice}")]
pub struct BindError {
    endpoint: Endpoint,
    cause: io::Error,
    advice: &'static str,
}

/// A listener that takes connections into its backlog, but does not serve them yet.
pub struct Bound {
    /// With the real port, if any free one was asked for.
    pub endpoint: Endpoint,
    pub advertised: Endpoint,
    pub for_controller: bool,
    /// Called on the runtime that is to serve it.
    pub open: Box<dyn FnOnce() -> io::Result<Incoming> + Send>,
}

pub fn bind_all(listeners: &[Listener]) -> Result<Vec<Bound>, BindError> {
    let bound = listeners.iter().filter_map(|listener| match bind(listener) {
        Err(error) if listener.is_optional => {
            let loss = if listener.for_controller { "no other node can join this one" } else { "there is no console" };
            tracing::warn!("{loss}: {error}");
            None
        }
        result => Some(result),
    });
    bound.collect()
}

fn bind(listener: &Listener) -> Result<Bound, BindError> {
    let Endpoint { host, port, .. } = &listener.bind;
    // A port that was free for IPv4 may be taken for IPv6.
    let attempts = if *port == 0 { 10 } else { 1 };
    let mut bound = open_all(host, *port);
    for _ in 1..attempts {
        bound = bound.or_else(|_| open_all(host, *port));
    }
    let (port, sockets) = bound.map_err(|cause| {
        let advice = match cause.kind() {
            _ if listener.bind.listener == "HTTP" => "choose another address in http.listen",
            ErrorKind::AddrInUse => "stop the other program, or choose another port in listeners",
            _ => "check the listeners setting",
        };
        BindError { endpoint: listener.bind.clone(), cause, advice }
    })?;
    let (endpoint, advertised) = (Endpoint { port, ..listener.bind.clone() }, listener.advertised(port));
    let open = move || Ok(select_all(sockets.into_iter().map(incoming).collect::<io::Result<Vec<_>>>()?).boxed());
    Ok(Bound { endpoint, advertised, for_controller: listener.for_controller, open: Box::new(open) })
}

fn incoming(socket: std::net::TcpListener) -> io::Result<Incoming> {
    let socket = tokio::net::TcpListener::from_std(socket)?;
    let accepted = poll_fn(move |context| socket.poll_accept(context).map(Some)).try_filter_map(|(stream, address)| {
        // These fail only if the client has gone already.
        let local_address = stream.set_nodelay(true).and_then(|()| stream.local_addr()).ok();
        std::future::ready(Ok(local_address.map(|local_address| Accepted {
            socket: Box::new(stream),
            address,
            local_address,
        })))
    });
    Ok(accepted.boxed())
}

/// Binds each of the host's addresses to one port.
fn open_all(host: &str, mut port: u16) -> io::Result<(u16, Vec<std::net::TcpListener>)> {
    let mut addresses: Vec<SocketAddr> = match host {
        "" => [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()].map(|ip| (ip, 0).into()).into(),
        "localhost" => [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].map(|ip| (ip, 0).into()).into(),
        _ => (host, 0).to_socket_addrs()?.collect(),
    };
    addresses.sort();
    addresses.dedup();
    let (mut sockets, mut skipped) = (Vec::new(), io::Error::from(ErrorKind::AddrNotAvailable));
    for mut address in addresses.iter().copied() {
        address.set_port(port);
        match open(address, addresses.len() > 1) {
            Ok(socket) => {
                port = socket.local_addr()?.port();
                sockets.push(socket);
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
            // Many machines have no IPv6.
            Err(error) => skipped = error,
        }
    }
    if sockets.is_empty() { Err(skipped) } else { Ok((port, sockets)) }
}

fn open(address: SocketAddr, one_of_several: bool) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(one_of_several)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
