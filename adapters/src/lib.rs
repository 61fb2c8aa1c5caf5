//! Vendor CLIs as data, and the policy that each capability gets.
//!
//! A [`Profile`] says how to find a CLI, start it and read its output. [`policy`] turns a
//! capability and [`Grants`] into what the sandbox enforces.

mod auth;
mod error;
mod grants;
mod hides;
mod invocation;
pub mod lint;
mod locate;
mod login;
mod managers;
mod output;
mod parallel;
mod places;
pub mod policy;
mod profile;
mod profiles;
pub mod project_files;
mod repository;
mod role;
mod scan;
mod template;
mod text;
mod toolchains;

pub use auth::{Credential, Whose, endpoint};
pub use error::Error;
pub use grants::{Capability, EnvGrant, Grants, Size, Span, Tool, group_of, host_group};
pub use hides::{Glob, Hides};
pub use invocation::{BOARD_SERVER, Invocation, Mode, check_name, check_word};
pub use locate::{Program, is_out_of_reach, is_shim, search_path};
pub use login::{Refresh, Token};
pub use output::Reply;
pub use parallel::in_parallel;
pub use places::Places;
pub use profile::{Auth, Call, Fragment, Probe, Profile, Setup, Wire};
pub use profiles::Profiles;
pub use repository::{GitDirs, enclosing_checkout, git_file, surroundings};
pub use role::{Role, plain_path};
pub use scan::{Findings, Found, MAX_DEPTH_BYTES, Scan};
pub use template::Values;
pub use text::{OsText, parse_toml, read_toml, shell_word};
