//! Contains the seats of an unmodified Mooting.
//!
//! Mooting starts a vendor CLI by name, and finds a shim: a link to seatbox. The shim takes the
//! request out of Mooting's arguments, decides the two keys from Mooting's board, and runs the turn
//! on the same path as any other.

mod argv;
pub mod board;
mod caller;
mod filter;
pub mod shim;
pub mod shims;
pub mod throwaway;

pub use filter::{Server, Visit};

/// The CLIs that Mooting can seat.
pub const KINDS: [&str; 5] = ["agy", "claude", "codex", "copilot", "gemini"];
/// What Mooting's prompts call the board's server.
pub const SERVER_NAME: &str = "mooting";
