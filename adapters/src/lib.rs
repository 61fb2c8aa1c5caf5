//! Vendor CLIs as data. A [`Profile`] says how to find a CLI, start it, sign it in and read its output.

pub mod activity;
mod admin;
mod auth;
mod document;
mod fragment;
mod helper;
mod invocation;
mod lint;
pub mod locate;
mod login;
mod managers;
mod output;
mod personal;
mod profile;
mod profiles;
mod settings;
mod signing;
mod template;
mod way;

pub use admin::show_policy;
pub use auth::{Credential, CredentialQuery};
pub use fragment::Fragment;
pub use invocation::{BOARD_SERVER, Invocation, Mode};
pub use lint::lint;
pub use login::{Refresh, Token};
pub use output::{Reply, ReplyReader};
pub use personal::Brought;
pub use profile::{Call, Probe, Profile, Wire};
pub use profiles::Profiles;
pub use template::Values;
pub use way::Auth;
