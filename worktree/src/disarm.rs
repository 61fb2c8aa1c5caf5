//! After a turn, makes harmless the repositories and boards that the seat made in its trees.
//! What could run is renamed, never deleted.

use crate::version::{open_unlocked, unlock};
use anyhow::Result;
use cap_std::fs::Dir;
use policy::{Findings, Found, Granted, MAX_DEPTH_BYTES, OsText, Places, Scan};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const MAX_CONFIG: u64 = 1 << 20;

/// The settings that `git init` and `git clone` write, none of which names a command.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates",
    "core.ignorecase", "core.symlinks", "core.precomposeunicode", "core.autocrlf", "remote.url",
    "remote.fetch", "branch.remote", "branch.merge", "user.name", "user.email",
    "extensions.objectformat", "extensions.refstorage",
];

/// A writable tree, and what was in it before the turn.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tree {
    pub path: OsText,
    pub known: BTreeSet<OsText>,
    /// What was hidden, so that all in it is the person's own.
    #[serde(default)]
    hidden: BTreeSet<OsText>,
}

#[derive(Default)]
pub struct Disarmed {
    pub aside: Vec<PathBuf>,
    /// All that is new in the tree.
    pub found: Findings,
    /// For the first path that resisted.
    pub failure: Option<anyhow::Error>,
}

impl Tree {
    pub fn new(Granted { path, found, .. }: &Granted, policy: &sandbox::Policy) -> Self {
        let kinds =
            [Found::Repository, Found::Board, Found::Bare, Found::Endpoint, Found::Unlisted];
        let known = kinds.into_iter().flat_map(|kind| found.of(kind)).map(OsText::from).collect();
        let hidden = policy
            .hidden
            .iter()
            .map(|hidden| &hidden.path)
            .filter(|hidden| hidden.starts_with(path) && *hidden != path);
        Self { path: path.into(), known, hidden: hidden.map(OsText::from).collect() }
    }

    fn is_new(&self, path: &Path) -> bool {
        !self.known.contains(&OsText::from(path))
            && !path.ancestors().any(|above| self.hidden.contains(&OsText::from(above)))
    }

    /// Every change is made through a handle on the tree, so a link
    /// cannot lead one out of it.
    pub fn disarm(&self, places: &Places) -> Result<Disarmed> {
        if !self.path.is_dir() {
            return Ok(Default::default());
        }
        let tree = open_unlocked(&self.path)?;
        let pending = vec![self.path.0.clone()];
        let mut mender = Mender {
            tree,
            top: &self.path,
            hidden: &self.hidden,
            aside: Vec::new(),
            pending,
            reopened: BTreeSet::new(),
        };
        let (mut failure, mut all) = (None, Findings::default());
        while let Some(top) = mender.pending.pop() {
            let found = Scan::afterwards(places).walk(&top)?;
            let mends: [(_, Mend); 5] = [
                (Found::Repository, Mender::dot_git),
                (Found::Bare, Mender::git_directory),
                (Found::Board, Mender::set_aside),
                (Found::Endpoint, Mender::endpoint),
                (Found::Unlisted, Mender::reopen),
            ];
            for (kind, mend) in mends {
                for path in found.of(kind).filter(|path| self.is_new(path)) {
                    // One path that resists must not shield the rest.
                    let inside =
                        Path::new(".").join(path.strip_prefix(&*self.path).unwrap_or(path));
                    failure = failure
                        .or(mend(&mut mender, &inside).err().map(|cause| (path.clone(), cause)));
                }
            }
            // A `.git` is scanned too, and nothing in it is a project's file.
            let is_kept = |found, path: &Path| {
                !top.ends_with(".git") && (found == Found::Secret || self.is_new(path))
            };
            all.0.extend(found.0.into_iter().filter(|(found, path)| is_kept(*found, path)));
        }
        all.0.sort_unstable();
        let failure = failure.map(|(path, cause)| {
            anyhow::anyhow!(
                "cannot make {path:?} harmless. Remove it before you run git there: {cause}"
            )
        });
        Ok(Disarmed { aside: mender.aside, found: all, failure })
    }
}

type Mend<'a> = fn(&mut Mender<'a>, &Path) -> io::Result<()>;

struct Mender<'a> {
    tree: Dir,
    top: &'a Path,
    hidden: &'a BTreeSet<OsText>,
    aside: Vec<PathBuf>,
    /// Directories that the scan has not entered yet.
    pending: Vec<PathBuf>,
    reopened: BTreeSet<PathBuf>,
}

impl Mender<'_> {
    fn unlock(&self, directory: &Path) -> io::Result<()> {
        unlock(&self.tree, directory)
    }

    /// Makes a directory listable: by its mode, or by moving it up if it lies too deep.
    fn reopen(&mut self, path: &Path) -> io::Result<()> {
        let full: PathBuf = self.top.join(path).components().collect();
        self.unlock(path)?;
        if full.as_os_str().len() > MAX_DEPTH_BYTES {
            return self.rename(path, Path::new("./deep"), true);
        }
        let first_time = self.reopened.insert(full.clone());
        self.pending.extend(first_time.then_some(full));
        if first_time { Ok(()) } else { Err(io::Error::other("it cannot be listed")) }
    }

    /// Git would wait for ever on a FIFO in the place of `.gitignore`.
    fn endpoint(&mut self, path: &Path) -> io::Result<()> {
        match path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".git") {
            true => self
                .unlock(path.parent().unwrap_or(path))
                .and_then(|()| self.tree.remove_file(path)),
            false => Ok(()),
        }
    }

    fn set_aside(&mut self, path: &Path) -> io::Result<()> {
        let found = match self.tree.symlink_metadata(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(());
            }
            found => found?,
        };
        self.rename(path, path, found.is_dir())
    }

    fn rename(&mut self, path: &Path, stem: &Path, is_dir: bool) -> io::Result<()> {
        [path, stem].iter().try_for_each(|one| self.unlock(one.parent().unwrap_or(one)))?;
        let renamed =
            stem.with_added_extension(format!("from-seat-{}", &sandbox::random_token()[..6]));
        self.tree.rename(path, &self.tree, &renamed)?;
        let renamed: PathBuf = self.top.join(renamed).components().collect();
        self.pending.extend(is_dir.then(|| renamed.clone()));
        self.aside.push(renamed);
        Ok(())
    }

    fn dot_git(&mut self, path: &Path) -> io::Result<()> {
        self.unlock(path.parent().unwrap_or(path))?;
        if !self.tree.symlink_metadata(path)?.is_dir()
            || !self.holds_only_files(path).unwrap_or(false)
        {
            return self.set_aside(path);
        }
        self.git_directory(path)?;
        // An index that listed a hidden file would have the next turn take it for tracked, and show it.
        let checkout: PathBuf = self.top.join(path).with_file_name("").components().collect();
        if self.hidden.iter().any(|hidden| hidden.starts_with(&checkout))
            && self.lists_hidden(path, &checkout)
        {
            self.set_aside(&path.join("index"))?;
        }
        self.pending.push(self.top.join(path).components().collect());
        Ok(())
    }

    /// Whether the index in `git_dir` may list a file that was hidden. Only its plain formats say not.
    fn lists_hidden(&self, git_dir: &Path, checkout: &Path) -> bool {
        let file = git_dir.join("index");
        let is_small = self.tree.metadata(&file).is_ok_and(|found| found.len() <= 16 * MAX_CONFIG);
        let Some(index) = is_small.then(|| self.tree.read(file).ok()).flatten() else {
            return true;
        };
        let has = |text: &[u8]| index.windows(text.len()).any(|part| part == text);
        let hidden = self.hidden.iter().filter_map(|hidden| hidden.strip_prefix(checkout).ok());
        // A name has its length before it, and git believes that unless it is 0xfff.
        let is_listed = |name: &[u8]| {
            let is_whole = |at: usize| {
                index.get(at + name.len()) == Some(&0) || index[..at].ends_with(&[name.len() as u8])
            };
            memchr::memmem::find_iter(&index, name).any(is_whole)
        };
        let mut names =
            hidden.map(|path| path.as_os_str().as_encoded_bytes()).filter(|name| !name.is_empty());
        !index.starts_with(b"DIRC\0\0\0\x02")
            || has(b"link\0")
            || has(b"sdir\0")
            || names.any(is_listed)
    }

    /// A link in a git directory could have a later import write to another repository.
    fn holds_only_files(&self, top: &Path) -> io::Result<bool> {
        let mut pending = vec![top.to_owned()];
        while let Some(directory) = pending.pop() {
            self.unlock(&directory)?;
            for entry in self.tree.read_dir(&directory)? {
                let entry = entry?;
                match entry.file_type()? {
                    kind if kind.is_dir() => pending.push(directory.join(entry.file_name())),
                    kind if kind.is_file() => {}
                    _ => return Ok(false),
                }
            }
        }
        Ok(true)
    }

    fn git_directory(&mut self, path: &Path) -> io::Result<()> {
        self.unlock(path)?;
        for name in [
            "commondir",
            "config.worktree",
            "worktrees",
            "objects/info/alternates",
            crate::identity::ID_FILE,
        ] {
            // An error means that the way there is a link, which has been or will be set aside.
            self.set_aside(&path.join(name)).or_else(|error| {
                if name.contains('/') { self.set_aside(&path.join("objects")) } else { Err(error) }
            })?;
        }
        let hooks = path.join("hooks");
        let is_sample = |entry: io::Result<cap_std::fs::DirEntry>| {
            entry.is_ok_and(|entry| entry.file_name().as_encoded_bytes().ends_with(b".sample"))
        };
        if !self.tree.read_dir(&hooks).is_ok_and(|mut entries| entries.all(is_sample)) {
            self.set_aside(&hooks)?;
        }
        let config = path.join("config");
        let readable = self
            .tree
            .symlink_metadata(&config)
            .is_ok_and(|found| found.is_file() && found.len() <= MAX_CONFIG);
        let Some(text) = readable.then(|| self.tree.read_to_string(&config).ok()).flatten() else {
            return self.set_aside(&config);
        };
        let harmless = harmless_lines(&text);
        if harmless != text {
            self.set_aside(&config)?;
            self.tree.write(&config, harmless)?;
        }
        Ok(())
    }
}

/// The lines of a git config that are written plainly and set something harmless.
fn harmless_lines(config: &str) -> String {
    let plain = |text: &str| !text.contains(['\\', '"', '[', ']', '\r', '\0']);
    let mut section = String::new();
    let keep = |line: &&str| {
        let line = line.trim_matches([' ', '\t', '\n']);
        if let Some(header) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let (name, subsection) = header
                .strip_suffix('"')
                .and_then(|rest| rest.split_once(" \""))
                .unwrap_or((header, ""));
            let known =
                plain(subsection) && HARMLESS.iter().any(|key| key.split('.').next() == Some(name));
            section = if known { name.into() } else { String::new() };
            return known;
        }
        line.split_once(" = ").is_some_and(|(key, value)| {
            plain(value) && HARMLESS.contains(&&*format!("{section}.{key}"))
        })
    };
    config.split_inclusive('\n').filter(keep).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_config_of_a_fresh_clone_is_left_as_it_is() {
        let config = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://a.example/b\n";
        assert_eq!(harmless_lines(config), config);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 150, ..Default::default()
        })]

        #[test]
        fn git_reads_only_harmless_settings_in_what_is_left(parts in prop::collection::vec(prop::sample::select(vec![
            "[core]", "[core]\n", "[include]\n", "[remote \"a\"]\n", "[remote \"a\"] [core]\n", "\tbare = false\n", "url = a",
            "fsmonitor = evil\n", "path = evil\n", "\\\n", "\r", "\n", "\"", "#", " = ",
        ]), 0..10)) {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, harmless_lines(&parts.concat())).unwrap();
            let listed = std::process::Command::new("git").env_clear().args(["config", "--list", "--name-only", "--file"]).arg(file.path()).output().unwrap();
            prop_assert!(listed.status.success());
            for key in String::from_utf8(listed.stdout).unwrap().lines() {
                prop_assert!(HARMLESS.contains(&&*key.replace(".a.", ".")), "{}", key);
            }
        }
    }
}
