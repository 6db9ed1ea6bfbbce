//! Opens a socket to an address.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

/// Well under the idle timeouts of common NATs and load balancers.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// How long one of a host's addresses is tried alone.
const HEAD_START: Duration = Duration::from_millis(150);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The host's own event loop, which can watch a socket in place of the I/O thread.
pub trait Watcher {
    fn watch(&self, socket: Socket) -> io::Result<Box<dyn Stream>>;
}

/// `address` is `host:port` or the path of a Unix socket.
pub async fn open(address: &str, watcher: Option<&dyn Watcher>) -> io::Result<Box<dyn Stream>> {
    #[cfg(unix)]
    if address.starts_with('/') {
        let stream = tokio::net::UnixStream::connect(address).await?;
        return match watcher {
            Some(watcher) => watcher.watch(std::os::fd::OwnedFd::from(stream.into_std()?).into()),
            None => Ok(Box::new(stream)),
        };
    }
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    let stream = connect_to_any(lookup_host((host, port.parse().unwrap_or(0))).await?).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    match watcher {
        Some(watcher) => watcher.watch(stream.into_std()?.into()),
        None => Ok(Box::new(stream)),
    }
}

/// An address that neither accepts nor refuses would hold up the rest for minutes, so they overlap.
async fn connect_to_any(addresses: impl Iterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let (mut addresses, mut attempts) = (addresses.peekable(), FuturesUnordered::new());
    let mut failure = io::Error::other("the host has no address");
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        let outcome = match addresses.peek() {
            Some(_) => timeout(HEAD_START, attempts.next()).await,
            None => Ok(attempts.next().await),
        };
        match outcome {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn an_address_that_hangs_does_not_hide_the_next() {
        // Linux ignores further connections to a listener whose queue is full.
        let full = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        full.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        full.listen(0).unwrap();
        let dead = full.local_addr().unwrap().as_socket().unwrap();
        let _queued = std::net::TcpStream::connect(dead).unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let live = listener.local_addr().unwrap();

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let connecting = connect_to_any([dead, live].into_iter());
        let stream = runtime.block_on(async { timeout(Duration::from_secs(20), connecting).await });
        assert_eq!(stream.unwrap().unwrap().peer_addr().unwrap(), live);
    }
}
