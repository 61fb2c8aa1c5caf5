//! The hooks and rules in a seat's git directory. Its changes to them stay out of the repository, and are kept.

use crate::version::{self, Kind, Version};
use anyhow::Result;
use policy::{OsText, private_directory, shell_word, text};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

/// A directory of hooks with more is no such thing.
pub const MAX_HOOKS: usize = 2000;
/// Past this many bytes in all, the files are not read.
const MAX_READ: usize = 256 << 20;

/// Each file by its path in the git directory. A link, or a file that was not read, has no version.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup(Vec<(OsText, Option<Version>)>);

impl Setup {
    /// `links` are the hooks that are yet to be made as links.
    pub fn read<'a>(private: &Path, links: impl IntoIterator<Item = &'a Path>) -> io::Result<Self> {
        let links = links.into_iter().filter_map(|link| link.strip_prefix(private).ok());
        let mut files = Vec::from_iter(links.map(|link| (link.into(), None)));
        let (top, mut entries, mut bytes) = (version::open(private)?, 0, 0);
        for start in ["info/exclude", "info/attributes", "hooks"] {
            version::walk(&top, start.as_ref(), |path, is_dir| {
                entries += 1;
                if is_dir || entries > MAX_HOOKS {
                    return Ok(entries <= MAX_HOOKS);
                }
                match (bytes < MAX_READ).then(|| Version::read(&top, path)) {
                    Some(Ok(None)) => {}
                    Some(Ok(Some((version, contents)))) if version.kind != Kind::Link => {
                        bytes += contents.len();
                        files.push((path.into(), Some(version)));
                    }
                    _ => files.push((path.into(), None)),
                }
                Ok(false)
            })?;
        }
        Ok(Self(files))
    }

    /// Puts the files of `private` that are no longer like these into `kept`, and says so.
    pub fn keep_changes(&self, private: &Path, kept: &Path) -> Result<Option<String>> {
        let before = BTreeMap::from_iter(self.0.iter().cloned());
        let after = BTreeMap::from_iter(Self::read(private, [])?.0);
        // An import that was interrupted has removed the links.
        let files = before.iter().filter(|(_, version)| version.is_some()).chain(&after);
        let changed = files.map(|(path, _)| path).filter(|it| before.get(it) != after.get(it));
        let changed = BTreeSet::from_iter(changed.map(|path| &*path.0));
        let top = version::open(private)?;
        for path in
            changed.iter().filter(|it| top.symlink_metadata(it).is_ok_and(|it| it.is_file()))
        {
            private_directory(&kept.join(path).with_file_name(""))?;
            top.hard_link(path, &version::open(kept)?, path)?;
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
}
