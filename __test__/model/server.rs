//! A real Redis, running the real script under a clock that the test sets.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use redis::{Connection, Script, Value};
use redis_sliding_window_limiter_rs::store::redis::script::SOURCE;

/// The time is the last argument. It is far in the future, so Redis expires nothing by itself and
/// this deletes what would have expired by then.
const CLOCK: &str = "
local real, testNow = redis, tonumber(table.remove(ARGV))
local function expiryOf(key)
  if real.REDIS_VERSION_NUM then return real.call('PEXPIRETIME', key) end
  local time, left = real.call('TIME'), real.call('PTTL', key)
  return left < 0 and left or time[1] * 1000 + math.floor(time[2] / 1000) + left
end
for _, key in ipairs(KEYS) do
  local expiry = expiryOf(key)
  assert(expiry ~= -1, 'a key has no expiry')
  if expiry + (real.REDIS_VERSION_NUM and 0 or 50) < testNow then real.call('DEL', key) end
end
local redis = { pcall = real.pcall, REDIS_VERSION_NUM = real.REDIS_VERSION_NUM }
function redis.call(name, ...)
  if name == 'TIME' then return { math.floor(testNow / 1000), testNow % 1000 * 1000 } end
  if name ~= 'PTTL' then return real.call(name, ...) end
  local expiry = expiryOf(...)
  return expiry < 0 and expiry or math.max(0, expiry - testNow)
end
";

pub struct Server {
    process: Child,
    connection: Connection,
    script: Script,
}

impl Server {
    pub fn start() -> Self {
        let program = std::env::var("REDIS_SERVER").unwrap_or("redis-server".into());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut process = Command::new(program)
            .args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()])
            .stdout(Stdio::piped())
            .spawn()
            .expect("no redis-server: run `npm test`, which gets one");
        let mut log = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        assert!(log.any(|line| line.unwrap().contains("Ready to accept")), "Redis did not start");
        let connection =
            redis::Client::open(("127.0.0.1", port)).unwrap().get_connection().unwrap();
        Self { process, connection, script: Script::new(&format!("{CLOCK}{SOURCE}")) }
    }

    /// `words` is an `EVALSHA` command.
    pub fn run(&mut self, words: &[String], now: u64) -> Value {
        let (keys, arguments) = words[3..].split_at(words[2].parse().unwrap());
        self.script.key(keys).arg(arguments).arg(now).invoke(&mut self.connection).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
