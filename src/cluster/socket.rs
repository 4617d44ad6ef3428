//! The sockets between a server and its workers. With a shared secret they have TLS, and without one they stay on loopback.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tonic::transport::server::Connected;

use super::tls::Tls;

pub(super) const SECRET_VARIABLE: &str = "REPRISE_WORKER_SECRET";
/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 22;

trait Duplex: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

/// A connection between a server and a worker, or between two workers, with or without TLS.
pub(super) struct Socket {
    stream: Pin<Box<dyn Duplex>>,
    knows_secret: KnowsSecret,
}

/// Whether the peer has shown that it has the shared secret. A worker finds this in each request.
#[derive(Clone, Copy)]
pub(super) struct KnowsSecret(pub bool);

impl Socket {
    fn new(stream: impl Duplex + 'static, knows_secret: bool) -> Self {
        Self { stream: Box::pin(stream), knows_secret: KnowsSecret(knows_secret) }
    }

    pub async fn connect(address: &str, tls: Option<&Tls>) -> io::Result<Self> {
        let addresses = Vec::from_iter(tokio::net::lookup_host(address).await?);
        if tls.is_none() && !addresses.iter().all(|address| address.ip().is_loopback()) {
            return Err(io::Error::other(format!("it is not on loopback, so both ends need a {SECRET_VARIABLE}")));
        }
        let socket = TcpStream::connect(&addresses[..]).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = tls else { return Ok(Self::new(socket, false)) };
        match tls.connector.connect(socket.peer_addr()?.ip().into(), socket).await {
            Ok(secured) => Ok(Self::new(secured, true)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(io::Error::other(other_secret())),
            Err(error) => Err(error),
        }
    }

    /// Accepts a connection. A peer without TLS is let in, so that its first request can be answered with an error that
    /// explains the missing secret.
    pub async fn accept(mut socket: TcpStream, tls: Option<Tls>) -> io::Result<Self> {
        let mut first = [0];
        socket.set_nodelay(true)?;
        socket.peek(&mut first).await?;
        match (first, tls) {
            ([HANDSHAKE], Some(tls)) => Ok(Self::new(tls.acceptor.accept(socket).await?, true)),
            ([HANDSHAKE], None) => socket.write_all(b"no TLS here").await.and(Err(io::Error::other(other_secret()))),
            _ => Ok(Self::new(socket, false)),
        }
    }
}

pub(super) fn other_secret() -> String {
    format!("its {SECRET_VARIABLE} is another")
}

impl Connected for Socket {
    type ConnectInfo = KnowsSecret;

    fn connect_info(&self) -> KnowsSecret {
        self.knows_secret
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_read(context, bytes)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(context)
    }
}
