//! Finds profiles by name.

use crate::Profile;
use policy::{Error, MAX_SETTINGS, Places, Setup, read_text};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

struct BuiltIn {
    name: &'static str,
    text: &'static str,
    command: &'static str,
    /// As JSON.
    setup: &'static str,
}

const BUILT_IN: &[BuiltIn] = include!(concat!(env!("OUT_DIR"), "/built_in.rs"));

/// The built-in profiles, and the person's own, which come first.
pub struct Profiles(PathBuf);

impl Profiles {
    pub fn new(places: &Places) -> Self {
        Self(places.config.join("profiles"))
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.own_names().into_iter().chain(BUILT_IN.iter().map(|known| known.name.into())).collect()
    }

    fn own_names(&self) -> BTreeSet<String> {
        let files = self.0.read_dir().into_iter().flatten().flatten();
        let own = files
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        own.filter(|name| !name.starts_with('.')).collect()
    }

    /// A profile's text, and where it came from.
    pub fn source(&self, name: &str) -> Result<(String, String), Error> {
        let file = self.0.join(format!("{name}.toml"));
        if let Some(text) = read_text(&file, MAX_SETTINGS)?.filter(|_| !name.contains('/')) {
            return Ok((file.display().to_string(), text));
        }
        let built_in = BUILT_IN.iter().find(|known| known.name == name);
        built_in.map(|known| ("built in".into(), known.text.into())).ok_or_else(|| {
            Error::NoAdapter { name: name.into(), known: Vec::from_iter(self.names()).join(", ") }
        })
    }

    pub fn get(&self, name: &str) -> Result<Profile, Error> {
        let (file, text) = self.source(name)?;
        Profile::parse(name, &file, &text)
    }

    /// A profile from a file that need not be installed, named for the file.
    pub fn from_file(path: &Path) -> Result<Profile, Error> {
        let text = read_text(path, MAX_SETTINGS)?
            .ok_or_else(|| Error::at(path)(std::io::ErrorKind::NotFound.into()))?;
        Profile::parse(
            &path.file_stem().unwrap_or_default().to_string_lossy(),
            &path.display().to_string(),
            &text,
        )
    }

    /// The set-up of every CLI, and the profile that has this `command`, if one does. A built-in
    /// that the person has replaced still counts in the first: its CLI's login must stay hidden.
    pub fn survey(&self, command: Option<&OsStr>) -> Result<(Vec<Setup>, Option<Profile>), Error> {
        let names = self.own_names();
        let own = names.iter().map(|name| self.get(name)).collect::<Result<Vec<_>, _>>()?;
        let parse =
            |known: &BuiltIn| serde_json::from_str(known.setup).expect("each has a [setup]");
        let setups = BUILT_IN
            .iter()
            .map(parse)
            .chain(own.iter().map(|profile| profile.setup.clone()))
            .collect();
        let built_in = BUILT_IN
            .iter()
            .find(|known| command == Some(known.command.as_ref()) && !names.contains(known.name));
        let built_in = built_in.map(|known| self.get(known.name)).transpose()?;
        let own = own.into_iter().find(|profile| command == Some(profile.command.as_ref()));
        Ok((setups, own.into_iter().chain(built_in).min_by_key(|profile| profile.name.clone())))
    }

    pub fn all(&self) -> Result<Vec<Profile>, Error> {
        self.names().iter().map(|name| self.get(name)).collect()
    }
}
