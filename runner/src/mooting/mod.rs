//! Contains the seats of an unmodified Mooting.
//!
//! Mooting starts a vendor CLI by name, and finds a shim: a link to seatbox. The shim takes the
//! request out of Mooting's arguments, decides the two keys from Mooting's board, and runs the turn
//! on the same path as any other.

mod argv;
mod caller;
mod filter;
pub mod shim;
pub mod shims;
pub mod throwaway;

pub use crate::mooting_board::KINDS;
pub use filter::{SERVER_NAME, Server, Visit};
