//! Builds an engine from options that JavaScript has checked.

use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use napi_derive::napi;

use super::connection::{Connection, ConnectionConfig};
use crate::engine::{Engine, Fallback, Sharing};
use crate::error::Result;
use crate::policy::{Policy, Window};
use crate::store::Store;
use crate::store::memory::{DEFAULT_BUDGET, MemoryStore, epoch_ms};
use crate::store::redis::transport::network::Watcher;
use crate::store::redis::transport::network::url::Target;
use crate::store::redis::transport::relay::Relay;
use crate::store::redis::{RedisStore, Settings};

#[napi(object, object_to_js = false)]
pub struct Config {
    pub prefix: String,
    pub windows: Vec<WindowConfig>,
    pub block_ms: i64,
    pub timeout_ms: i64,
    #[napi(ts_type = "'error' | 'allow' | 'deny' | 'memory'")]
    pub fallback: String,
    pub deny_cache: bool,
    /// False in runtimes that only pose as Node.
    pub has_libuv: bool,
    /// With neither this nor `client`, the store is in memory.
    pub connection: Option<ConnectionConfig>,
    pub client: Option<ClientConfig>,
}

#[napi(object, object_to_js = false)]
pub struct WindowConfig {
    pub length_ms: i64,
    pub limit: i64,
}

#[napi(object, object_to_js = false)]
pub struct ClientConfig {
    pub key_prefix: String,
    pub is_cluster: bool,
    /// Where the client connects, as a `redisUrl`. Failing that, any name for the client itself.
    pub address: String,
}

pub struct Assembly {
    pub engine: Engine,
    pub relay: Option<Rc<Relay>>,
    pub shares_log: bool,
    pub ignored_parameters: Vec<String>,
}

/// `prefix` is what keys start with, colon included.
pub fn assemble(
    env: &napi::Env,
    config: Config,
    prefix: &str,
    host: Waker,
    watcher: Option<Rc<dyn Watcher>>,
) -> Result<Assembly> {
    let window = |window: &WindowConfig| Window {
        length: window.length_ms as u64,
        limit: window.limit as u64,
    };
    let windows = config.windows.iter().map(window).collect();
    let policy = Rc::new(Policy { windows, block_duration: config.block_ms as u64 });
    let timeout = Duration::from_millis(config.timeout_ms as u64);
    let settings = Settings { policy: policy.clone(), timeout, spare_key: prefix, host };

    let (mut relay, mut ignored_parameters) = (None, Vec::new());
    let (store, shared_name): (Box<dyn Store>, _) = if let Some(client) = config.client {
        let server =
            Target::parse(&client.address).map_or(client.address, |target| target.identity());
        let name = format!("{server} {}{prefix}", client.key_prefix);
        let transport = relay.insert(Relay::new(client.key_prefix, client.is_cluster)).clone();
        (Box::new(RedisStore::new(settings, |_| Ok(transport))?), Some(name))
    } else if let Some(connection) = config.connection {
        let connection = Connection::parse(env, connection)?;
        ignored_parameters = connection.ignored_parameters();
        let name = format!("{} {prefix}", connection.identity());
        let store = RedisStore::new(settings, |spawner| connection.open(watcher, spawner))?;
        (Box::new(store.warm_up()), Some(name))
    } else {
        (Box::new(MemoryStore::new(policy.clone(), DEFAULT_BUDGET, epoch_ms)), None)
    };

    let fallback = match config.fallback.as_str() {
        "allow" => Fallback::Allow,
        "deny" => Fallback::Deny,
        "memory" => Fallback::memory(policy.clone()),
        _ => Fallback::Error,
    };
    // The memory store answers as fast as the cache would.
    let cache_denials = config.deny_cache && shared_name.is_some();
    let sharing = Sharing::join(shared_name, &policy);
    let shares_log = sharing.clashes;
    let engine = Engine::new(policy, store, sharing, fallback, cache_denials);
    Ok(Assembly { engine, relay, shares_log, ignored_parameters })
}
