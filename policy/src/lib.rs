//! What a seat may reach. A [`Capability`], [`Grants`], roles, the config and a [`Scan`] of the files
//! become one policy, in [`PolicyBuilder`]. [`Rules`] say which hosts its gateway may dial.

mod address;
mod authorities;
mod builder;
pub mod config;
mod credentials;
mod error;
mod grants;
mod hides;
mod host;
mod input;
pub mod lint;
mod network;
mod parallel;
mod places;
mod program;
pub mod project_files;
mod repository;
mod request;
mod role;
mod rules;
mod scan;
pub mod secret_text;
mod setup;
mod state;
pub mod text;
mod toolchains;

pub use address::is_public;
pub use authorities::Authorities;
pub use builder::{Additions, Granted, OtherBoard, PolicyBuilder, Redirect, Scanned, Terms, Way};
pub use credentials::{
    Key, NOT_INFERENCE, SecretGrant, VENDOR_STAND_IN, Vendor, claims, names_a_secret, stand_in,
};
pub use error::Error;
pub use grants::{Capability, EnvGrant, Grants, Size, Span, Tool};
pub use hides::{Glob, Hides};
pub use host::{BadHost, Endpoint, Host, HostPattern, endpoint};
pub use input::{MAX_SETTINGS, OsText, check_name, check_word, parse_toml, read_text, read_toml};
pub use network::{Network, as_granted, host_group, hosts_and_groups};
pub use parallel::in_parallel;
pub use places::{Places, absolute_variable, directory, user_name};
pub use program::{Program, is_executable, is_out_of_reach, is_shim, search_path};
pub use repository::{GitDirs, enclosing_checkout, git_file, surroundings};
pub use request::RequestRule;
pub use role::{Role, plain_path};
pub use rules::{Rules, Standing};
pub use scan::{Findings, Found, MAX_DEPTH_BYTES, Scan};
pub use setup::Setup;
pub use state::{private_directory, short_name, wait_for_lock};
pub use text::shell_word;
