//! A part of how a CLI is started.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Arguments, variables and files in HOME that one situation adds.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Fragment {
    pub args: Vec<String>,
    /// Flags and subcommands that take the place of `args`, if the person types one.
    pub unless_typed: Vec<String>,
    /// Leaves `args` out unless the person types this.
    pub if_typed: Option<String>,
    /// Leaves `args` out unless the person's own settings have this table.
    pub if_setting: Option<String>,
    /// Whether `args` go after what the person typed, and not before.
    pub follow_typed: bool,
    pub env: BTreeMap<String, String>,
    /// Text, or a table that is merged with the others for that file and saved as JSON or TOML.
    pub files: BTreeMap<PathBuf, Value>,
    /// Files that the CLI wants at another place, given this fragment's variables.
    pub moves: BTreeMap<PathBuf, PathBuf>,
    /// Hooks and settings in the seat's directory that no flag of the CLI's turns off.
    pub hides: Vec<PathBuf>,
}
