//! The commands that only seatbox itself runs. They have a grammar of their own, so no help names them.

use super::values::{capabilities, one_of};
use clap::Parser;
use policy::Capability;
use sandbox::Tier;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Parser)]
pub enum Inner {
    #[command(name = "__files")]
    Files,
    #[command(name = "__filters")]
    Filters {
        #[arg(allow_hyphen_values = true)]
        names: Vec<String>,
    },
    #[command(name = "__filter")]
    Filter {
        url: String,
        #[arg(allow_hyphen_values = true)]
        path: OsString,
    },
    #[command(name = "__probe")]
    Probe { orders: String },
    #[command(name = "__session")]
    Session {
        terminal: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    #[command(name = "__prove")]
    Prove {
        adapter: String,
        #[arg(value_parser = capabilities())]
        capability: Capability,
        #[arg(value_parser = one_of::<Tier>(&["namespaces", "landlock", "seatbelt"]))]
        tier: Tier,
    },
    #[command(name = "__remove")]
    Remove { trees: Vec<PathBuf> },
    #[command(name = "__decoy")]
    Decoy,
    #[command(name = "__trial")]
    Trial { trial: String },
}
