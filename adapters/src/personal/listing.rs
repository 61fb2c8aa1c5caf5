//! A profile's list of what belongs to the person's own set-up.

use policy::{Places, Setup};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

/// Each path is relative to the set-up directory or starts with `~/`, and its last name may have a `*`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Personal {
    /// Instructions, skills, commands and agents. A seat sees them read-only.
    pub files: Vec<PathBuf>,
    /// JSON, TOML or text. A seat gets a copy, less its secrets.
    pub settings: BTreeMap<PathBuf, SettingsFile>,
}

impl Personal {
    /// Each file and pattern, from `~`.
    pub fn paths(&self, setup: &Setup) -> Vec<PathBuf> {
        let listed = self.files.iter().chain(self.settings.keys());
        listed.map(|path| Path::new("~").join(in_the_seat(setup, path))).collect()
    }
}

/// Each list holds JSON pointers. The empty one is the whole file.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SettingsFile {
    /// Where the file is when a variable has moved the set-up directory.
    pub when_moved: Option<PathBuf>,
    /// If there are any, all else is left out. `{{dir}}` is the checkout.
    pub only: Vec<String>,
    /// What cannot work in a seat, or is seatbox's to set.
    pub leave_out: Vec<String>,
    /// The rules that forbid something. They apply in every turn.
    pub denies: Vec<String>,
    /// What names programs to run. The scripts among them come along.
    pub commands: Vec<String>,
}

/// Where a seat has `path`, relative to its HOME.
pub fn in_the_seat(setup: &Setup, path: &Path) -> PathBuf {
    let joined = path.strip_prefix("~").map_or(setup.directory.join(path), Into::into);
    joined.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::Normal(name) => plain.push(name),
            _ => _ = plain.pop(),
        }
        plain
    })
}

/// What `listed` names on the host, each with where a seat has it.
pub fn on_the_host(setup: &Setup, places: &Places, listed: &Path) -> Vec<(PathBuf, PathBuf)> {
    let (host, seat) =
        (places.beside(&setup.directory_in(places), listed), in_the_seat(setup, listed));
    let name = listed.file_name().unwrap_or_default().to_string_lossy();
    let Some(Ok(pattern)) = name.contains('*').then(|| globset::Glob::new(&name)) else {
        return Vec::from_iter(host.exists().then_some((host, seat)));
    };
    let names = host.with_file_name("").read_dir().into_iter().flatten().flatten();
    let names =
        names.map(|it| it.file_name()).filter(|it| !it.as_encoded_bytes().starts_with(b"."));
    let mut names = Vec::from_iter(names);
    // Compiling a pattern takes longer than finding a directory missing.
    let matcher = (!names.is_empty()).then(|| pattern.compile_matcher());
    names.retain(|name| matcher.as_ref().is_some_and(|it| it.is_match(name)));
    names.sort();
    names.iter().map(|name| (host.with_file_name(name), seat.with_file_name(name))).collect()
}
