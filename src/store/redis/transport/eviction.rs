//! Asks for the eviction policy outside a script, since Redis Cloud allows `INFO` in none.

use redis::{Cmd, InfoDict, Value};

pub fn question() -> Cmd {
    redis::cmd("INFO").arg("memory").clone()
}

pub fn policy_in(reply: Value) -> Option<String> {
    redis::from_redis_value::<InfoDict>(reply).ok()?.get("maxmemory_policy")
}
