//! The only way out of a sandbox: an HTTP proxy that dials what its [`Rules`] allow.

mod dial;
mod host;
mod proxy;
mod rules;
mod trust;

pub use dial::{Egress, Failure};
pub use host::{BadHost, Endpoint, Host, HostPattern};
pub use proxy::{Body, Relay, reply};
pub use rules::{Network, Rules};
pub use trust::{CA_VARIABLES, private_authorities};
