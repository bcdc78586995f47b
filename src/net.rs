//! The narrow interface to the network, which a simulation replaces.

use std::io;
use std::net::SocketAddr;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub type Socket = Box<dyn Stream>;

pub struct Accepted {
    pub socket: Socket,
    pub address: SocketAddr,
    /// The address that the client reached.
    pub local_address: SocketAddr,
}

pub type Incoming = BoxStream<'static, io::Result<Accepted>>;

pub trait Network: Send + Sync {
    /// `address` is `host:port`.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>>;
}

pub struct Tcp;

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Socket>> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Socket)
        })
    }
}

/// A free port that no one else is given, though a listener of ours can come and go on it.
pub struct ReservedPort {
    pub port: u16,
    _socket: Option<TcpSocket>,
}

impl ReservedPort {
    pub fn new() -> io::Result<ReservedPort> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        // Only Linux lets a second socket bind beside one that does not listen.
        Ok(ReservedPort { port: socket.local_addr()?.port(), _socket: cfg!(target_os = "linux").then_some(socket) })
    }
}
