//! The gateway: a process that serves one turn's listeners, and is the seat's only way out.
//!
//! One port carries the proxy, the API relay and the board's MCP endpoint. It runs apart from the
//! keeper, so a seat can delay the end of its turn, and the import of its work, by seconds at most.
//! It confines itself before it reads the seat's first byte.
//!
//! A connection arrives by `proxy` or `direct`, and is carried by `tunnel`. Where the gateway reads
//! HTTP, each request goes through `requests`.

mod authority;
mod board;
mod browsing;
mod client;
mod dial;
mod direct;
mod dns;
pub mod files;
pub mod filters;
mod helper;
mod ledger;
mod mask;
pub mod mcp;
mod names;
mod opening;
mod process;
mod proxy;
mod publish;
mod reply;
mod requests;
mod secrets;
mod serve;
mod services;
mod splice;
mod tunnel;
mod vendor;

pub use board::{MAX_WRITES, own_board};
pub use dial::cryptography;
pub use ledger::Traffic;
pub use mcp::{Tool, Tools, ToolsFactory};
pub use process::Gateway;
pub use reply::{Body, reply};
pub use serve::Report;
pub use services::Services;
