//! The person's own set-up of a CLI, as a seat gets it: read-only, and less its secrets.

mod files;
mod links;
mod listing;
mod settings;

pub use listing::Personal;

use crate::Profile;
use policy::{Additions, Error, Terms, text};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// What a turn gets of the person's set-up.
#[derive(Default)]
pub struct Brought {
    /// Whether it is all of the set-up, and not only the deny rules.
    pub is_whole: bool,
    /// The settings, by their place in HOME. The profile's own are laid over them.
    pub settings: BTreeMap<PathBuf, Value>,
    /// What was left out, and why.
    pub note: Option<String>,
}

impl Brought {
    /// Shows the person's files and reads their settings or, unless `wanted`, only their deny rules.
    /// `checkout` is the project's path, first on the host and then in the seat.
    pub fn new(
        profile: &Profile,
        terms: &Terms,
        wanted: bool,
        checkout: [&Path; 2],
        policy: &mut Additions,
    ) -> Result<Self, Error> {
        // Hooks and servers could not start in a seat with no shell.
        let is_whole = wanted && policy.exec == sandbox::Exec::Any;
        let read = settings::read(profile, terms, is_whole, checkout, policy)?;
        let hidden = match wanted {
            true => files::show(profile, terms, &read, policy)?,
            false => Vec::new(),
        };
        let short = |path: &PathBuf| {
            let inside = path.strip_prefix(&terms.places.home);
            inside.map_or(path.clone(), |inside| Path::new("~").join(inside))
        };
        let parts = [
            (!read.left_out.is_empty()).then(|| {
                let names = text::listed(&read.left_out);
                format!(
                    "as secret, {names} (to give it a variable: --env NAME, or --secret NAME=HOST)"
                )
            }),
            (!hidden.is_empty()).then(|| {
                format!("{} (to show one: --read PATH)", text::listed(hidden.iter().map(short)))
            }),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten());
        let note = (!parts.is_empty())
            .then(|| format!("Left out of your {} set-up: {}", profile.name, parts.join("; ")));
        Ok(Self { is_whole, settings: read.documents, note })
    }
}
