//! Keeps a seat from changing anything that the host's `git status` would run or obey.
//!
//! Git's config can point into the checkout: at hooks, a monitor, filters and more config. Git
//! also enters each submodule. All of those are frozen before the seat starts.

use super::git::{Git, fields, split_at};
use super::path_of;
use adapters::Places;
use anyhow::{Context, Result, bail};
use sandbox::{Policy, resolve};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const WHY: &str = "the host's git runs or obeys it";

/// Programs that load code from the current directory, where git runs a filter.
const PROJECT_RUNNERS: [&str; 13] = [
    "npx", "npm", "pnpm", "yarn", "bun", "bunx", "bundle", "poetry", "pipenv", "uv", "cargo",
    "make", "just",
];

pub struct Setting {
    /// The file that it stands in.
    origin: PathBuf,
    pub key: String,
    pub value: Vec<u8>,
}

/// A checkout's settings and index, as the host's git sees them.
pub struct Survey {
    pub settings: Vec<Setting>,
    index: Vec<u8>,
}

impl Survey {
    pub fn take(git: &Git) -> Result<Self> {
        let index = git.start(&["ls-files", "--stage", "-z"])?;
        let listing = git.output(&["config", "--list", "--show-origin", "-z"]);
        let (index, listing) = (index.finish()?, listing?);
        let listing: Vec<_> = fields(&listing).collect();
        let settings =
            listing.chunks_exact(2).filter(|pair| pair[0].starts_with(b"file:")).map(|pair| {
                let (key, value) = if pair[1].contains(&b'\n') {
                    split_at(pair[1], b'\n')
                } else {
                    (pair[1], &b"true"[..])
                };
                let origin = git.top.join(path_of(&pair[0][5..]));
                Setting { origin, key: String::from_utf8_lossy(key).into(), value: value.into() }
            });
        Ok(Self { settings: settings.collect(), index })
    }

    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.settings.iter().rfind(|setting| setting.key == key).map(|setting| &*setting.value)
    }

    /// Each tracked path, and whether it is a submodule.
    pub fn tracked(&self) -> impl Iterator<Item = (&[u8], bool)> {
        fields(&self.index).map(|entry| (split_at(entry, b'\t').1, entry.starts_with(b"160000")))
    }

    /// Whether the person is in the middle of something that a private git directory cannot finish.
    pub fn is_midway(&self, dirs: &adapters::GitDirs) -> bool {
        let states =
            ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];
        let in_conflict = |entry| !split_at(entry, b'\t').0.ends_with(b" 0");
        states.iter().any(|state| dirs.own.join(state).exists())
            || fields(&self.index).any(in_conflict)
    }

    /// The names of the filters that the host has, such as `lfs`.
    pub fn filters(&self) -> BTreeSet<&str> {
        let names = self
            .settings
            .iter()
            .filter_map(|one| Some(one.key.strip_prefix("filter.")?.rsplit_once('.')?.0));
        names
            .filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)))
            .collect()
    }

    pub fn tracks_anything_in(&self, top: &Path, dir: &Path) -> bool {
        dir.strip_prefix(top)
            .is_ok_and(|dir| self.tracked().any(|(path, _)| path_of(path).starts_with(dir)))
    }

    /// Freezes what git would run or obey. Returns the directories that must be made for that,
    /// because a path that is not there cannot be frozen and a seat could make it.
    pub fn make_inert(
        &self,
        places: &Places,
        top: &Path,
        policy: &mut Policy,
    ) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for Setting { origin, key, value } in &self.settings {
            let named = places.expand(path_of(value));
            paths.push(origin.clone());
            if key == "core.hookspath" {
                paths.extend(hooks(&top.join(named)));
                // Its installer would stop `npm install` on finding the hooks read-only.
                policy.env.entry("HUSKY".into()).or_insert("0".into());
            } else if key == "include.path"
                || (key.starts_with("includeif.") && key.ends_with(".path"))
            {
                // Git stops at a directory in the place of a config file, so none can hold its place.
                let included = origin.with_file_name("").join(named);
                if !included.exists() && policy.can_write(&resolve(&included)?.real) {
                    bail!(
                        "git's {key} names {included:?}, which a seat could create. Create it, or unset that"
                    );
                }
                paths.push(included);
            } else if is_command(key, value) {
                paths.extend(scripts(places, top, key, &String::from_utf8_lossy(value))?);
            }
        }
        paths.extend(
            adapters::GitDirs::of(top).iter().flat_map(|dirs| hooks(&dirs.common.join("hooks"))),
        );
        let submodules = self
            .tracked()
            .filter(|(_, submodule)| *submodule)
            .map(|(path, _)| top.join(path_of(path)));
        // One that is checked out has a `.git`, which is covered, and is made inert in its turn.
        paths.extend(submodules.filter(|submodule| adapters::GitDirs::of(submodule).is_none()));

        let mut missing = Vec::new();
        for path in paths {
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
                missing.push(found.real.clone());
            }
            found.exists = true;
            policy.frozen.push((found, WHY.into()));
        }
        Ok(missing)
    }
}

/// A hooks directory, and the one hook that `git status` runs, which may be a link out of it.
fn hooks(directory: &Path) -> Vec<PathBuf> {
    let on_status = directory.join("post-index-change");
    [Some(directory.into()), on_status.is_symlink().then_some(on_status)]
        .into_iter()
        .flatten()
        .collect()
}

fn is_command(key: &str, value: &[u8]) -> bool {
    let filter = key.starts_with("filter.")
        && [".clean", ".smudge", ".process"].iter().any(|end| key.ends_with(end));
    let switch = ["true", "false", "yes", "no", "on", "off", "1", "0"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word.as_bytes()));
    filter
        || (key == "core.fsmonitor" && !switch)
        || (key.starts_with("hook.") && key.ends_with(".command"))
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
    if (python && (has("-m") || has("-c")))
        || words.iter().map(program).any(|name| PROJECT_RUNNERS.contains(&name.as_str()))
    {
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
