//! Keeps a seat from changing anything that the host's `git status` would run or obey.
//!
//! Git's config can point into the checkout: at hooks, a monitor, filters and more config. Git
//! also enters each submodule. All of those are frozen before the seat starts.

use crate::git::{Git, fields, path_of, split_at};
use crate::index::{self, Entry};
use anyhow::{Context, Result, bail};
use policy::{Additions, Places};
use sandbox::resolve;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const WHY: &str = "the host's git runs or obeys it";

/// Programs that load code from the current directory, where git runs a filter.
const PROJECT_RUNNERS: [&str; 13] = [
    "npx", "npm", "pnpm", "yarn", "bun", "bunx", "bundle", "poetry", "pipenv", "uv", "cargo",
    "make", "just",
];

pub struct Setting {
    /// The file that it stands in, if any.
    origin: Option<PathBuf>,
    /// Whether it is the repository's own.
    pub is_local: bool,
    pub key: String,
    pub value: Vec<u8>,
}

/// What was frozen.
#[derive(Default)]
pub struct Inert {
    /// The hooks, scripts and settings, where a seat could have written them.
    pub obeyed: Vec<PathBuf>,
    /// The directories to make, since a path that is not there cannot be frozen.
    pub missing: Vec<PathBuf>,
    /// What the filters' commands name, wherever it is.
    pub filter_scripts: Vec<PathBuf>,
}

/// A checkout's settings and index, as the host's git sees them.
#[derive(Default)]
pub struct Survey {
    pub settings: Vec<Setting>,
    index: Vec<u8>,
}

impl Survey {
    pub fn take(git: &Git) -> Result<Self> {
        let index = git.start(&index::LIST)?;
        let settings = Self::of_settings(git);
        Ok(Self { index: index.finish()?, ..settings? })
    }

    /// With no index, as outside a repository.
    pub fn of_settings(git: &Git) -> Result<Self> {
        let listing = git.output(&["config", "--list", "--show-scope", "--show-origin", "-z"])?;
        let listing: Vec<_> = fields(&listing).collect();
        // The person's `GIT_CONFIG_*` variables count as a command line, and so does seatbox's own.
        let (all, _) = listing.as_chunks();
        let theirs = all.iter().take(all.len() - super::git::QUIET.len());
        let settings = theirs.map(|&[scope, origin, setting]| {
            let (key, value) = if setting.contains(&b'\n') {
                split_at(setting, b'\n')
            } else {
                (setting, &b"true"[..])
            };
            Setting {
                origin: origin.strip_prefix(b"file:").map(|file| git.top.join(path_of(file))),
                is_local: scope == b"local" || scope == b"worktree",
                key: String::from_utf8_lossy(key).into(),
                value: value.into(),
            }
        });
        Ok(Self { settings: settings.collect(), index: Vec::new() })
    }

    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.settings.iter().rfind(|setting| setting.key == key).map(|setting| &*setting.value)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| {
            ["true", "yes", "on", "1"].iter().any(|on| value.eq_ignore_ascii_case(on.as_bytes()))
        })
    }

    /// The settings whose keys start with `start`.
    pub fn section(&self, start: &str) -> Vec<(String, Vec<u8>)> {
        let found = self.settings.iter().filter(|one| one.key.starts_with(start));
        found.map(|one| (one.key.clone(), one.value.clone())).collect()
    }

    pub fn tracked(&self) -> impl Iterator<Item = Entry<'_>> {
        index::entries(&self.index)
    }

    /// The names of the filters that the host has, such as `lfs`.
    pub fn filters(&self) -> BTreeSet<&str> {
        let names = self
            .settings
            .iter()
            .filter_map(|one| one.key.strip_prefix("filter.")?.rsplit_once('.'));
        names.map(|(name, _)| name).collect()
    }

    pub fn tracks_anything_in(&self, top: &Path, dir: &Path) -> bool {
        dir.strip_prefix(top)
            .is_ok_and(|dir| self.tracked().any(|entry| entry.path().starts_with(dir)))
    }

    /// The scripts that git runs as filters, from the `top` of the checkout. With `all`, also its hooks,
    /// its other commands and its settings.
    pub fn runs(&self, places: &Places, top: &Path, all: bool) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for Setting { origin, key, value, .. } in
            self.settings.iter().filter(|it| all || it.key.starts_with("filter."))
        {
            paths.extend(origin.clone().filter(|_| all));
            if key == "core.hookspath" {
                paths.extend(hooks(&top.join(places.expand(path_of(value)))));
            } else if is_command(key, value) {
                // One that loads any of the project's code stands for all of it.
                paths.extend(
                    scripts(places, top, key, &String::from_utf8_lossy(value))
                        .unwrap_or(vec![top.into()]),
                );
            }
        }
        paths.extend(
            policy::GitDirs::of(top)
                .iter()
                .filter(|_| all)
                .flat_map(|dirs| hooks(&dirs.common.join("hooks"))),
        );
        let found = paths.iter().flat_map(resolve);
        let hops = found.flat_map(|found| Vec::from_iter(found.hops().map(PathBuf::from)));
        hops.filter_map(|path| Some(path.strip_prefix(top).ok()?.into())).collect()
    }

    /// Freezes what git would run or obey.
    pub fn make_inert(&self, places: &Places, top: &Path, policy: &mut Additions) -> Result<Inert> {
        let (mut paths, mut inert) = (Vec::new(), Inert::default());
        for Setting { origin, key, value, .. } in &self.settings {
            let named = places.expand(path_of(value));
            paths.extend(origin.clone());
            if key == "core.hookspath" {
                paths.extend(hooks(&top.join(named)));
            } else if key == "include.path"
                || (key.starts_with("includeif.") && key.ends_with(".path"))
            {
                // Git stops at a directory in the place of a config file, so none can hold its place.
                let included =
                    origin.as_ref().map_or(top.into(), |file| file.with_file_name("")).join(named);
                if !included.exists() && policy.can_write(&resolve(&included)?.real) {
                    bail!(
                        "git's {key} names {included:?}, which a seat could create. Create it, or unset that"
                    );
                }
                paths.push(included);
            } else if is_command(key, value) {
                let scripts = scripts(places, top, key, &String::from_utf8_lossy(value))?;
                inert
                    .filter_scripts
                    .extend(scripts.iter().filter(|_| key.starts_with("filter.")).cloned());
                paths.extend(scripts);
            }
        }
        paths.extend(
            policy::GitDirs::of(top).iter().flat_map(|dirs| hooks(&dirs.common.join("hooks"))),
        );
        let obeyed = paths.len();
        let submodules =
            self.tracked().filter(|entry| entry.is_submodule()).map(|entry| top.join(entry.path()));
        // One that is checked out has a `.git`, which is covered, and is made inert in its turn.
        paths.extend(submodules.filter(|submodule| policy::GitDirs::of(submodule).is_none()));

        for (at, path) in paths.into_iter().enumerate() {
            let mut found = resolve(&path).with_context(|| format!("cannot resolve {path:?}"))?;
            let covered = found.real.iter().any(|name| name == ".git");
            if covered || !found.hops().any(|hop| policy.can_write(hop)) {
                continue;
            }
            // A file on the way could be swapped for a directory, so that is what gets frozen.
            if let Some(file) =
                found.real.ancestors().find(|above| above.exists()).filter(|above| !above.is_dir())
            {
                found.real = file.into();
            } else if !found.exists && policy.can_write(&found.real) {
                inert.missing.push(found.real.clone());
            }
            found.exists = true;
            inert.obeyed.extend((at < obeyed).then(|| found.real.clone()));
            policy.freeze(found, WHY);
        }
        Ok(inert)
    }
}

/// A hooks directory, and the hooks in it that are links, which may lead out of it.
fn hooks(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| path.is_symlink()).chain([directory.into()]).collect()
}

fn is_command(key: &str, value: &[u8]) -> bool {
    let filter = key.starts_with("filter.")
        && [".clean", ".smudge", ".process"].iter().any(|end| key.ends_with(end));
    let switch = ["true", "false", "yes", "no", "on", "off", "1", "0"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word.as_bytes()));
    filter
        || is_driver(key)
        || (key == "core.fsmonitor" && !switch)
        || (key.starts_with("hook.") && key.ends_with(".command"))
}

/// Whether `key` names a program that compares or merges the files with some attribute.
pub fn is_driver(key: &str) -> bool {
    let kinds = [
        ("diff.", ".textconv"),
        ("diff.", ".command"),
        ("diff.", ".external"),
        ("merge.", ".driver"),
    ];
    kinds.iter().any(|(start, end)| key.starts_with(start) && key.ends_with(end))
}

/// The paths that a command may run. A script's directory counts, since it can import from there.
fn scripts(places: &Places, top: &Path, key: &str, command: &str) -> Result<Vec<PathBuf>> {
    let spelled_out = command.replace("$(git rev-parse --show-toplevel)", ".").replace("$PWD", ".");
    let words: Vec<_> = spelled_out
        .split(|c: char| c.is_whitespace() || "'\";|&()<>=`".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    let has = |word: &str| words.contains(&word);
    let program = |word: &&str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let python = words.iter().map(program).any(|name| name.starts_with("python"))
        && !has("-I")
        && !has("-P");
    let loads_project = (python && (has("-m") || has("-c")))
        || words.iter().map(program).any(|name| PROJECT_RUNNERS.contains(&name.as_str()));
    // A driver runs only when the person asks for a diff or a merge.
    if loads_project && !is_driver(key) {
        bail!(
            "git's {key} loads code from the checkout, so your own `git status` could run what a seat \
             writes. Point it at a program installed outside the checkout; for Python, add -I"
        );
    }
    let mut paths = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let path = top.join(places.expand(Path::new(word)));
        let scripted = [".sh", ".py", ".js", ".pl", ".rb"].iter().any(|end| word.ends_with(end));
        if path.is_file() || scripted || word.starts_with("./") || (at == 0 && word.contains('/')) {
            let directory = path.parent().filter(|parent| !top.starts_with(parent));
            // A program in a virtual environment imports from all of it.
            let environment = directory
                .and_then(Path::parent)
                .filter(|it| *it != top && it.join("pyvenv.cfg").exists());
            let directory = environment.or(directory);
            paths.extend(
                directory
                    .map(PathBuf::from)
                    .into_iter()
                    .chain(path.exists().then_some(path.clone())),
            );
            paths.extend((directory.is_none() && !path.exists()).then_some(path));
        }
    }
    Ok(paths)
}
