//! Vendor CLIs as data. A [`Profile`] says how to find a CLI, start it, sign it in and read its output.

mod auth;
mod invocation;
mod lint;
pub mod locate;
mod login;
mod managers;
mod output;
mod profile;
mod profiles;
mod template;

pub use auth::{Credential, CredentialQuery};
pub use invocation::{BOARD_SERVER, Invocation, Mode};
pub use lint::lint;
pub use login::{Refresh, Token};
pub use output::Reply;
pub use profile::{Auth, Call, Fragment, Probe, Profile, Wire};
pub use profiles::Profiles;
pub use template::Values;
