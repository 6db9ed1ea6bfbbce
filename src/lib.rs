//! The core of the limiter. A call flows one way: `node`, `engine`, `store`, the Lua script.
//!
//! All of it runs on the caller's thread. One background thread, in `tasks`, only watches sockets
//! and timers and says when there is something to do.

pub mod address;
pub mod call;
pub mod decision;
pub mod engine;
pub mod error;
pub mod key;
mod node;
pub mod policy;
pub mod store;
pub mod tasks;
