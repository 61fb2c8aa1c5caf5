//! The hooks and rules in a seat's git directory. Its changes to them stay out of the repository, and are kept.

use anyhow::Result;
use policy::{MAX_SETTINGS, private_directory, shell_word, text};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

/// A directory of hooks with more is no such thing.
pub const MAX_HOOKS: usize = 2000;
/// Stands for the hash of a link, which is never followed.
const LINK: &str = "link";

/// A hash for each file, by its path in the git directory.
pub type Hashes = BTreeMap<String, String>;

/// `links` are the hooks that are yet to be made as links.
pub fn hashes<'a>(private: &Path, links: impl IntoIterator<Item = &'a Path>) -> Hashes {
    let name = |path: &Path| path.strip_prefix(private).unwrap_or(path).display().to_string();
    let is_wanted = |name: &str| {
        ["hooks", "info", "info/exclude", "info/attributes"].contains(&name)
            || name.starts_with("hooks/")
    };
    let walk = walkdir::WalkDir::new(private).min_depth(1).into_iter();
    let found = walk.filter_entry(|it| is_wanted(&name(it.path()))).flatten().take(MAX_HOOKS);
    let found = found.filter_map(|entry| {
        if entry.path_is_symlink() {
            return Some((name(entry.path()), LINK.into()));
        }
        let file = entry.file_type().is_file().then(|| File::open(entry.path()).ok())??;
        let mut bytes = file.metadata().ok()?.len().to_le_bytes().to_vec();
        file.take(MAX_SETTINGS).read_to_end(&mut bytes).ok()?;
        Some((name(entry.path()), hex::encode(Sha256::digest(bytes))))
    });
    found.chain(links.into_iter().map(|link| (name(link), LINK.into()))).collect()
}

/// Puts the files of `private` that are not as they were `before` into `kept`, and says so.
pub fn keep_changes(before: &Hashes, private: &Path, kept: &Path) -> Result<Option<String>> {
    let after = hashes(private, []);
    // An import that was interrupted has removed the links.
    let files = before.iter().filter(|(_, hash)| *hash != LINK).chain(&after);
    let changed = files.map(|(name, _)| name).filter(|name| before.get(*name) != after.get(*name));
    let changed = BTreeSet::from_iter(changed);
    for name in changed.iter().filter(|name| after.get(**name).is_some_and(|hash| hash != LINK)) {
        let (from, to) = (private.join(name), kept.join(name));
        if from.exists() && !to.exists() {
            private_directory(&to.with_file_name(""))?;
            fs::hard_link(from, to)?;
        }
    }
    let copies = kept.exists().then(|| format!(" Its versions are in {}", shell_word(kept)));
    Ok((!changed.is_empty()).then(|| {
        format!(
            "A run does not change .git, so the agent's changes to {} did not come back.{}",
            text::listed(changed),
            copies.unwrap_or_default()
        )
    }))
}
