//! The tools half of MCP: a server for seats, and a client for another program's board.

mod client;
mod server;
mod tools;

pub use client::{Client, request};
pub use server::Server;
pub use tools::{Tool, Tools, ToolsFactory};
