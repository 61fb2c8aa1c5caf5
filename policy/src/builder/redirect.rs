//! Where there are no mounts, a seat works in a private copy of its directory, at another path.

use sandbox::{Access, Entry, Policy, Source};
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct Redirect {
    pub real: PathBuf,
    pub copy: PathBuf,
}

impl Redirect {
    /// Points a policy at the copy.
    pub(super) fn apply(&self, policy: &mut Policy) {
        let top = &self.copy;
        let moved = |path: &Path| match path.strip_prefix(&self.real) {
            Ok(rest) => top.join(rest).components().collect(),
            Err(_) => path.to_owned(),
        };
        let mut grants = vec![(top.clone(), Access::Read)];
        let inside = |entry: &&mut Entry| entry.in_place() && entry.path.starts_with(&self.real);
        for entry in policy.entries.iter_mut().filter(inside) {
            if entry.access == Access::Write {
                grants.push((moved(&entry.path), Access::Write));
                entry.access = Access::Read;
            }
        }
        if grants.len() > 1 {
            // The copy has links to what it shows of git's own directories.
            let is_needed = |entry: &Entry| {
                entry.access == Access::Run || entry.path.iter().any(|name| name == ".git")
            };
            let is_real = |entry: &Entry| entry.in_place() && entry.path.starts_with(&self.real);
            let program = &policy.program;
            policy.entries.retain(|entry| {
                !is_real(entry)
                    || (is_needed(entry) && (entry.path != *program || !moved(program).exists()))
            });
            policy.hide(
                self.real.clone(),
                true,
                sandbox::Concealment::Unlisted,
                "the real directory, for the copy",
            );
        }
        for (path, access) in grants {
            policy.put(
                &path,
                Source::Host(path.clone()),
                access,
                "the private copy of the directory",
            );
        }
        policy.exempt.push(top.clone());
        policy.cwd = moved(&policy.cwd);
        // A script finds its neighbours by its own path. One that is hidden has not been copied.
        if moved(&policy.program).exists() {
            policy.program = moved(&policy.program);
        }
        self.words(&mut policy.argv);
        for name in ["PWD", "PATH", "VIRTUAL_ENV"] {
            if let Some(value) = policy.env.get_mut(std::ffi::OsStr::new(name)) {
                let paths = env::split_paths(value).map(|path| moved(&path));
                *value = env::join_paths(paths).unwrap_or_else(|_| moved(value.as_ref()).into());
            }
        }
    }

    /// Points the words of a command that are paths into the directory at the copy.
    pub fn words(&self, words: &mut [std::ffi::OsString]) {
        let (real, copy) = (self.real.as_os_str().as_encoded_bytes(), &self.copy);
        for word in words {
            let (bytes, prefix) =
                (word.as_encoded_bytes(), word.to_str().and_then(|word| word.split_once('=')));
            let start = prefix
                .filter(|(name, _)| name.starts_with('-'))
                .map_or(0, |(name, _)| name.len() + 1);
            if let Some(rest) = bytes[start..]
                .strip_prefix(real)
                .filter(|rest| rest.is_empty() || rest.starts_with(b"/"))
            {
                *word = OsStr::from_bytes(
                    &[&bytes[..start], copy.as_os_str().as_encoded_bytes(), rest].concat(),
                )
                .into();
            }
        }
    }
}
