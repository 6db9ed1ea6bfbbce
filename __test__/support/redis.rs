//! A real Redis for the Rust tests, on a free loopback port.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use redis::Connection;

pub struct Redis {
    pub process: Child,
    pub connection: Connection,
}

impl Redis {
    /// Returns its `host:port` too.
    pub fn start() -> (Self, String) {
        let program = std::env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        // Another test may take the port before Redis does.
        for _ in 0..5 {
            let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
            let mut process = Command::new(&program)
                .args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()])
                .stdout(Stdio::piped())
                .spawn()
                .expect("no redis-server: run `npm test`, which gets one");
            let mut log = BufReader::new(process.stdout.as_mut().unwrap()).lines();
            if log.any(|line| line.unwrap().contains("Ready to accept")) {
                let client = redis::Client::open(("127.0.0.1", address.port())).unwrap();
                let connection = client.get_connection().unwrap();
                return (Self { process, connection }, address.to_string());
            }
            process.wait().unwrap();
        }
        panic!("Redis did not start");
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
