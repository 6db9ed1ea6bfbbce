//! One connection to one server.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::RemoteHandle;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisError, Value};
use rustls::pki_types::ServerName;
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::url::Login;
use crate::error::{Code, Error};
use crate::store::redis::transport::failure::Failure;
use crate::tasks::Spawner;

/// Well under the idle timeouts of common NATs and load balancers.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The host's own event loop, which can watch a socket in place of the I/O thread.
pub trait Watcher {
    fn watch(&self, socket: Socket) -> io::Result<Box<dyn Stream>>;
}

#[derive(Clone)]
pub struct Dialer {
    pub watcher: Option<Rc<dyn Watcher>>,
    pub login: Login,
    pub tls: Option<TlsConnector>,
    pub spawner: Spawner,
}

/// Dropping it closes the socket, even with replies outstanding.
pub struct Link {
    connection: MultiplexedConnection,
    closed: Rc<Cell<bool>>,
    _driver: RemoteHandle<()>,
}

impl Dialer {
    pub async fn dial(&self, address: &str) -> Result<Link, Failure> {
        let unreachable = |cause: io::Error| {
            let summary = match cause.kind() {
                io::ErrorKind::ConnectionRefused => {
                    format!("Redis at {address} refused the connection")
                }
                _ => format!("Could not connect to Redis at {address}"),
            };
            Error::new(Code::Connection, summary).caused_by(cause)
        };
        let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
        let stream = match address {
            #[cfg(unix)]
            path if path.starts_with('/') => self.connect_unix(path).await,
            _ => self.connect_tcp(host, port.parse().unwrap_or(0)).await,
        };
        let stream = stream.map_err(unreachable)?;
        let Some(tls) = &self.tls else { return self.log_in(stream).await };
        let name = ServerName::try_from(host.to_owned()).map_err(|cause| {
            Error::new(Code::Tls, "TLS can't check this host name").caused_by(cause)
        })?;
        let stream = tls.connect(name, stream).await;
        self.log_in(stream.map_err(|cause| Failure::from_client(&cause.to_string()))?).await
    }

    async fn connect_tcp(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        match &self.watcher {
            Some(watcher) => watcher.watch(stream.into_std()?.into()),
            None => Ok(Box::new(stream)),
        }
    }

    #[cfg(unix)]
    async fn connect_unix(&self, path: &str) -> io::Result<Box<dyn Stream>> {
        let stream = tokio::net::UnixStream::connect(path).await?;
        match &self.watcher {
            Some(watcher) => watcher.watch(std::os::fd::OwnedFd::from(stream.into_std()?).into()),
            None => Ok(Box::new(stream)),
        }
    }

    async fn log_in(&self, stream: impl Stream + 'static) -> Result<Link, Failure> {
        // Timeouts are the courier's business.
        let config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(4096);
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&info, stream, config).await.map_err(broken)?;
        let closed = Rc::new(Cell::new(false));
        let mark = closed.clone();
        let (driver, _driver) = driver.map(move |()| mark.set(true)).remote_handle();
        self.spawner.spawn(driver);
        let link = Link { connection, closed, _driver };

        // Sent from here so that a refusal comes back in the server's words, like any other.
        let Login { username, password, database } = &self.login;
        if let Some(password) = password {
            link.run(redis::cmd("AUTH").arg(username).arg(password)).await?;
        }
        if *database != 0 {
            link.run(redis::cmd("SELECT").arg(database)).await?;
        }
        Ok(link)
    }
}

impl Link {
    pub fn is_closed(&self) -> bool {
        self.closed.get()
    }

    pub async fn run(&self, command: &Cmd) -> Result<Value, Failure> {
        self.connection
            .clone()
            .send_packed_command(command)
            .await
            .map_err(broken)
            .and_then(unless_error)
    }

    /// Runs a command on a node that is importing the key's slot.
    pub async fn run_asking(&self, command: &Cmd) -> Result<Value, Failure> {
        let mut pipeline = redis::pipe();
        pipeline.cmd("ASKING").add_command(command.clone());
        let replies = self.connection.clone().send_packed_commands(&pipeline, 0, 2).await;
        replies.map_err(broken)?.into_iter().try_fold(Value::Nil, |_, reply| unless_error(reply))
    }
}

fn broken(error: RedisError) -> Failure {
    Failure::from_client(&error.to_string())
}

fn unless_error(reply: Value) -> Result<Value, Failure> {
    match reply {
        Value::ServerError(error) => Err(Failure::from_server(&format!(
            "{} {}",
            error.code(),
            error.details().unwrap_or_default()
        ))),
        value => Ok(value),
    }
}
