//! [`Policy`] → [`Plan`] → a contained process.
//!
//! A policy lists what a program is given. Turning it into a plan is pure, and [`launch`] applies
//! a plan or fails before the program starts. This crate knows nothing of seats or boards.

pub mod egress;
mod enforcement;
mod error;
pub mod knockout;
mod linux;
mod plan;
mod policy;
pub mod process;
mod resolve;
#[allow(unsafe_code)]
mod sys;

pub use enforcement::{Enforcement, Layer, Limiter, Promise};
pub use error::Error;
pub use linux::{
    Contained, Event, GATEWAY_PORT, Stream, describe, is_supplied, launch, show_system,
};
pub use plan::Plan;
pub use policy::{
    Access, Concealment, Entry, Exec, HOME, Hidden, Limit, Limits, PRIVATE, Policy, Source,
};
pub use resolve::{Resolved, resolve};
pub use sys::{peek_descriptor, type_into_terminal};

/// 128 random bits as hexadecimal text.
pub fn random_token() -> String {
    hex::encode(sys::random::<16>())
}
