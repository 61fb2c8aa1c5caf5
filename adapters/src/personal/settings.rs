//! Reads the person's settings for a CLI, and takes out what must not enter a seat.

use super::links::is_unsafe;
use super::listing::{SettingsFile, in_the_seat, on_the_host};
use crate::document::{self, take};
use crate::{Profile, admin};
use policy::secret_text::{self, LEFT_OUT, Text};
use policy::{Error, MAX_SETTINGS, Terms, read_text};
use sandbox::Policy;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Where a person's variables would take the seat's own place.
const SEATS_OWN: [&str; 8] =
    ["HOME", "TMPDIR", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "PWD", "RES_OPTIONS"];

#[derive(Default)]
pub struct Read {
    /// By their place in the seat's HOME.
    pub documents: BTreeMap<PathBuf, Value>,
    /// The files that they were read from.
    pub sources: Vec<PathBuf>,
    /// The text of the commands that they name.
    pub commands: Vec<String>,
    /// The names of the settings that held a secret.
    pub left_out: BTreeSet<String>,
}

/// Unless `is_whole`, only the deny rules are read.
pub fn read(
    profile: &Profile,
    terms: &Terms,
    is_whole: bool,
    [checkout, seen_at]: [&Path; 2],
    policy: &Policy,
) -> Result<Read, Error> {
    let (setup, mut read) = (&profile.setup, Read::default());
    let mut cleaner = Cleaner::new(terms, policy);
    for (listed, rules) in &profile.personal.settings {
        let moved = rules.when_moved.as_ref().filter(|_| setup.moved_to().is_some());
        let is_read = is_whole || !rules.denies.is_empty();
        let found = is_read.then(|| on_the_host(setup, terms.places, moved.unwrap_or(listed)));
        for (file, at) in found.into_iter().flatten() {
            // The file that also holds a login is read in part, and is shown to no seat.
            let is_sealed = !rules.only.is_empty();
            if !is_sealed
                && is_unsafe(terms, policy, &sandbox::resolve(&file).map_err(Error::at(&file))?)
            {
                return Err(Error::Refused(format!(
                    "{file:?} is a link out of its repository, or to a secret file, so a seat cannot have the settings there. Put the file itself in its place"
                )));
            }
            let whole = parse(&file)?;
            let mut kept =
                if is_whole { wanted(profile, rules, &whole, checkout) } else { json!({}) };
            cleaner.clean(&file.file_name().unwrap_or_default().to_string_lossy(), &mut kept);
            for pointer in &rules.denies {
                let Some(mut denies) = whole.pointer(pointer).cloned() else { continue };
                // A rule must stay as it is written, unless it is among others that allow.
                if pointer.is_empty() {
                    cleaner.clean(
                        &file.file_name().unwrap_or_default().to_string_lossy(),
                        &mut denies,
                    );
                }
                document::set(&mut kept, pointer, denies);
            }
            for commands in
                rules.commands.iter().filter_map(|at| kept.pointer(&filled(at, checkout)))
            {
                strings(commands, &mut read.commands);
            }
            if checkout != seen_at {
                rename(&mut kept, &checkout.to_string_lossy(), &seen_at.to_string_lossy());
            }
            if kept != json!({}) && !kept.is_null() {
                read.documents.insert(moved.map_or(at, |_| in_the_seat(setup, listed)), kept);
            }
            read.sources.push(file);
        }
    }
    Ok(Read { left_out: cleaner.left_out, ..read })
}

fn parse(file: &Path) -> Result<Value, Error> {
    match file.extension().and_then(|ending| ending.to_str()) {
        Some("json" | "jsonc" | "toml") => document::read(file),
        _ => Ok(read_text(file, MAX_SETTINGS)?.into()),
    }
}

fn filled(pointer: &str, checkout: &Path) -> String {
    pointer.replace("{{dir}}", &checkout.to_string_lossy().replace('~', "~0").replace('/', "~1"))
}

/// The part of `whole` that the profile lists, less what chooses a provider or signs in.
fn wanted(profile: &Profile, rules: &SettingsFile, whole: &Value, checkout: &Path) -> Value {
    let mut kept = if rules.only.is_empty() { whole.clone() } else { json!({}) };
    for pointer in rules.only.iter().map(|pointer| filled(pointer, checkout)) {
        whole
            .pointer(&pointer)
            .into_iter()
            .for_each(|it| document::set(&mut kept, &pointer, it.clone()));
    }
    rules.leave_out.iter().chain(&rules.denies).for_each(|pointer| _ = take(&mut kept, pointer));
    admin::remove_what_stays_outside(profile, &mut kept);
    let variables = profile.settings.variables.as_ref().and_then(|at| kept.pointer_mut(at));
    if let Some(variables) = variables.and_then(Value::as_object_mut) {
        let steering = profile.auth.iter().flat_map(|auth| {
            auth.when
                .iter()
                .chain(&auth.url_variables)
                .chain(auth.set.env.keys())
                .map(String::as_str)
        });
        let ours = Vec::from_iter(steering.chain(SEATS_OWN).chain(sandbox::CA_VARIABLES));
        let moves = profile.setup.variable.as_deref();
        variables.retain(|name, _| {
            !ours.iter().copied().chain(moves).any(|it| it.eq_ignore_ascii_case(name))
        });
    }
    kept
}

struct Cleaner {
    /// Each variable that was granted by name, with its value in the seat if that is a stand-in.
    granted: BTreeMap<String, Option<String>>,
    left_out: BTreeSet<String>,
}

impl Cleaner {
    fn new(terms: &Terms, policy: &Policy) -> Self {
        let passed = terms.grants.env.iter().flatten().map(|grant| grant.parts());
        let passed = passed.filter(|(_, value)| value.is_none());
        let stand_in =
            |name: &str| policy.env.get(std::ffi::OsStr::new(name))?.to_str().map(Into::into);
        let secrets = terms.grants.secret.iter().flatten();
        let granted = passed.map(|(name, _)| (name.to_string_lossy().into_owned(), None)).chain(
            secrets.map(|it| (it.name.clone(), stand_in(&it.name).or(Some(LEFT_OUT.into())))),
        );
        Self { granted: granted.collect(), left_out: BTreeSet::new() }
    }

    /// What the seat gets for `secret`, if that is the value of a variable that it was granted.
    fn granted_as(&self, secret: &str) -> Option<String> {
        let is_it = |name: &String| std::env::var(name).is_ok_and(|value| value.trim() == secret);
        let (_, stand_in) = self.granted.iter().find(|(name, _)| is_it(name))?;
        Some(stand_in.clone().unwrap_or(secret.into()))
    }

    fn masked(&mut self, name: &str, text: &str) -> String {
        secret_text::replaced(text, Text::Setting, |secret| {
            self.granted_as(secret).unwrap_or_else(|| {
                self.left_out.insert(name.into());
                LEFT_OUT.into()
            })
        })
    }

    /// A member whose name says that it is secret goes. Any other text keeps its place, with the secret
    /// masked, since a CLI may drop a whole file that has the wrong shape.
    fn clean(&mut self, name: &str, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.masked(name, text),
            Value::Array(items) => {
                for at in 0..items.len() {
                    let flag =
                        at.checked_sub(1).and_then(|at| items[at].as_str()).unwrap_or_default();
                    let flag =
                        Some(flag.to_owned()).filter(|it| it.starts_with('-') && !it.contains('='));
                    match (flag.filter(|it| secret_text::expects_a_secret(it)), &mut items[at]) {
                        (Some(flag), Value::String(text)) if !text.starts_with('-') => {
                            *text = self.named(&flag, text).unwrap_or(LEFT_OUT.into())
                        }
                        (_, item) => self.clean(name, item),
                    }
                }
            }
            Value::Object(members) => members.retain(|key, member| match member {
                Value::String(text)
                    if secret_text::expects_a_secret(key) || self.granted.contains_key(key) =>
                {
                    self.named(key, text).map(|kept| *text = kept).is_some()
                }
                member => {
                    let is_telling =
                        !["command", "args", "url", "env", "headers"].contains(&&**key);
                    self.clean(if is_telling { key } else { name }, member);
                    true
                }
            }),
            _ => {}
        }
    }

    /// What the seat gets of `text`, which is the value of something named as a secret is.
    fn named(&mut self, name: &str, text: &str) -> Option<String> {
        let (scheme, secret) =
            text.strip_prefix("Bearer ").map_or(("", text), |it| ("Bearer ", it));
        let kept = match self.granted.get(name) {
            Some(stand_in) => Some(stand_in.clone().unwrap_or(text.into())),
            None if !secret_text::is_literal(text) => Some(self.masked(name, text)),
            None => self.granted_as(secret).map(|it| format!("{scheme}{it}")),
        };
        self.left_out.extend(kept.is_none().then(|| name.into()));
        kept
    }
}

fn strings(value: &Value, all: &mut Vec<String>) {
    match value {
        Value::String(text) => all.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| strings(item, all)),
        Value::Object(members) => members.values().for_each(|member| strings(member, all)),
        _ => {}
    }
}

/// Has each path in `value` that is or lies in `from` name `to`.
fn rename(value: &mut Value, from: &str, to: &str) {
    let renamed = |text: &str| {
        let mut parts = text.split(from);
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |text, rest| {
            let goes_on = rest.starts_with(|c: char| c.is_alphanumeric() || "._-".contains(c));
            text + if goes_on { from } else { to } + rest
        })
    };
    match value {
        Value::String(text) => *text = renamed(text),
        Value::Array(items) => items.iter_mut().for_each(|item| rename(item, from, to)),
        Value::Object(members) => {
            members.values_mut().for_each(|member| rename(member, from, to));
            *members =
                std::mem::take(members).into_iter().map(|(key, it)| (renamed(&key), it)).collect();
        }
        _ => {}
    }
}
