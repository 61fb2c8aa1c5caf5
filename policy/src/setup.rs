//! Where a vendor CLI keeps the person's own settings and login.

use crate::Places;
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Setup {
    pub directory: PathBuf,
    /// A variable that moves the directory.
    pub variable: Option<String>,
    /// Where the directory lies beneath that variable's value.
    pub beneath_variable: PathBuf,
    /// The arguments that start its login.
    pub login: Vec<String>,
    /// Files in it that the CLI runs commands from.
    pub runs: Vec<PathBuf>,
    /// Files in it that hold a login. No grant ever shows them.
    pub secrets: Vec<PathBuf>,
}

impl Setup {
    /// The person's own: where the variable says, or in HOME.
    pub fn directory_in(&self, places: &Places) -> PathBuf {
        self.moved_to().unwrap_or_else(|| places.home.join(&self.directory))
    }

    pub fn moved_to(&self) -> Option<PathBuf> {
        let base = self.variable.as_deref().and_then(crate::places::absolute_variable)?;
        Some(base.join(&self.beneath_variable))
    }
}
