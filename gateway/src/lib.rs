//! The gateway: a process that serves one turn's listeners, and is the seat's only way out.
//!
//! One port carries the proxy, the API relay and the board's MCP endpoint. It runs apart from the
//! keeper, so a seat can delay the end of its turn, and the import of its work, by seconds at most.
//! It confines itself before it reads the seat's first byte.

mod board;
mod dial;
pub mod files;
pub mod filters;
mod helper;
pub mod mcp;
mod process;
mod proxy;
mod serve;
mod services;

pub use board::{MAX_WRITES, own_board};
pub use mcp::{Tool, Tools, ToolsFactory};
pub use process::Gateway;
pub use proxy::{Body, Relay, reply};
pub use serve::Withheld;
pub use services::Services;
