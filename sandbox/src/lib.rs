//! [`Policy`] → [`Plan`] → a contained process.
//!
//! A [`Site`] is a sandbox that this host could open, and a policy lists what a program is given
//! there. Turning that into a plan is pure, and [`Site::launch`] applies a plan or fails before the
//! program starts. This crate knows nothing of seats or boards.

mod channel;
pub mod egress;
mod enforcement;
mod error;
mod ground;
mod init;
pub mod knockout;
mod linux;
mod plan;
mod policy;
pub mod process;
mod resolve;
pub mod scratch;
mod site;
#[allow(unsafe_code)]
mod sys;

use linux as os;

pub use enforcement::{Enforcement, Layer, Limiter, Promise};
pub use error::Error;
pub use ground::{Ground, Tier};
pub use linux::{apparmor_profile, describe, is_supplied, show_system};
pub use plan::Plan;
pub use policy::{Access, Concealment, Entry, Exec, Hidden, Limit, Limits, Policy, Source};
pub use resolve::{Resolved, resolve};
pub use site::{Contained, Event, Site, Stream};
pub use sys::{peek_descriptor, type_into_terminal};

/// 128 random bits as hexadecimal text.
pub fn random_token() -> String {
    hex::encode(sys::random::<16>())
}
