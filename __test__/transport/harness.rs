//! A real Redis, and a network that leads to it.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Wake;
use std::thread::{self, Thread};
use std::time::Duration;

use futures::FutureExt;
use redis::{Cmd, Connection, FromRedisValue, InfoDict, Value};
use redis_sliding_window_limiter_rs::runtime::executor::{Executor, Spawner};
use redis_sliding_window_limiter_rs::store::redis::transport::Transport;
use redis_sliding_window_limiter_rs::store::redis::transport::failure::Failure;
use redis_sliding_window_limiter_rs::store::redis::transport::network::Network;
use redis_sliding_window_limiter_rs::store::redis::transport::network::url::Target;
use tokio::time::{sleep, timeout};

pub struct Server {
    process: Child,
    admin: Connection,
    pub address: String,
    pub spawner: Spawner,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `test` on the product's executor, which outlives the networks that it opens.
pub fn with_server(test: impl AsyncFnOnce(Server) + 'static) {
    let executor = Executor::new(Arc::new(Unpark(thread::current())).into()).unwrap();
    let server = Server::start(executor.connection_spawner());
    let test = async { timeout(Duration::from_secs(60), test(server)).await.expect("it hangs") };
    let (test, mut outcome) = test.remote_handle();
    executor.connection_spawner().spawn(test);
    loop {
        executor.next_woken();
        match (&mut outcome).now_or_never() {
            Some(()) => return,
            None => thread::park(),
        }
    }
}

impl Server {
    fn start(spawner: Spawner) -> Self {
        let program = std::env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut process = Command::new(program)
            .args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()])
            .stdout(Stdio::piped())
            .spawn()
            .expect("no redis-server: run `npm test`, which gets one");
        let mut log = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        assert!(log.any(|line| line.unwrap().contains("Ready to accept")), "Redis did not start");
        let admin = redis::Client::open(("127.0.0.1", port)).unwrap().get_connection().unwrap();
        Self { process, admin, address: format!("127.0.0.1:{port}"), spawner }
    }

    /// `HERE` in the URL stands for this server.
    pub fn open(&self, url: &str) -> Rc<dyn Transport> {
        let target = Target::parse(&url.replace("HERE", &self.address)).unwrap();
        Network::open(target, None, None, None, self.spawner.clone())
    }

    pub fn admin<T: FromRedisValue>(&mut self, words: &str) -> T {
        command(words).query(&mut self.admin).unwrap()
    }

    pub fn stat(&mut self, name: &str) -> u64 {
        self.admin::<InfoDict>("INFO").get(name).unwrap()
    }

    #[cfg(unix)]
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn command(words: &str) -> Cmd {
    Cmd::new().arg(words.split(' ').collect::<Vec<_>>()).clone()
}

pub async fn run(network: &Rc<dyn Transport>, words: &str) -> Result<Value, Failure> {
    network.clone().run("key", &command(words)).await
}

pub async fn until(mut is_so: impl FnMut() -> bool) {
    while !is_so() {
        sleep(Duration::from_millis(10)).await;
    }
}
