//! What is uncommitted in a checkout at one moment, as git lists it.

use crate::git::{Git, Running, fields, is_null, path_of};
use crate::index::{Blob, Staged};
use anyhow::Result;
use policy::OsText;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A path that is not as HEAD has it, in the index or in the files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dirty {
    pub in_head: Option<Blob>,
    pub staged: InIndex,
    /// Whether the file is not as the index has it.
    pub is_edited: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InIndex {
    pub staged: Staged,
    /// Whether it was added with `git add -N`.
    pub is_intended: bool,
}

impl InIndex {
    pub fn of(blob: Option<Blob>) -> Self {
        Self { staged: Staged::of(blob), is_intended: false }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Listing {
    #[serde(with = "pairs")]
    pub dirty: BTreeMap<OsText, Dirty>,
    /// What git ignores, and nested repositories. A directory stands for all that is in it.
    pub ignored: BTreeSet<OsText>,
}

fn blob(mode: &str, id: &str) -> Option<Blob> {
    (!is_null(id)).then(|| Blob { mode: mode.into(), id: id.into() })
}

impl Listing {
    pub fn start(git: &Git) -> Result<Running> {
        let all = ["--untracked-files=all", "--ignored=matching", "--ignore-submodules=dirty"];
        git.start(&[&["status", "--porcelain=v2", "-z", "--no-renames"], &all[..]].concat())
    }

    /// `status` is from [`Listing::start`].
    pub fn finish(status: Running) -> Result<Self> {
        let mut listing = Self::default();
        fields(&status.finish()?).for_each(|line| _ = listing.add(line));
        Ok(listing)
    }

    /// The words of each kind of line are in git's manual for `status`.
    fn add(&mut self, line: &[u8]) -> Option<()> {
        let count =
            [(b'1', 9), (b'u', 11), (b'?', 2), (b'!', 2)].iter().find(|it| it.0 == line[0])?.1;
        let mut words = Vec::from_iter(line.splitn(count, |byte| *byte == b' '));
        let path = OsText(path_of(words.pop()?).components().collect());
        let words =
            words.into_iter().map(|word| str::from_utf8(word).ok()).collect::<Option<Vec<_>>>()?;
        match words[..] {
            // It names a directory only if that is a repository of its own.
            ["?"] if line.ends_with(b"/") => _ = self.ignored.insert(path),
            ["!"] => _ = self.ignored.insert(path),
            // It may also be listed as removed from the index.
            ["?"] => self.dirty.entry(path).or_default().is_edited = true,
            ["1", state, _, head_mode, mode, _, head_id, id] => {
                let is_intended = state.ends_with('A');
                let staged =
                    InIndex { is_intended, ..InIndex::of(blob(mode, id).filter(|_| !is_intended)) };
                let is_edited = !state.ends_with('.');
                self.dirty
                    .insert(path, Dirty { in_head: blob(head_mode, head_id), staged, is_edited });
            }
            ["u", _, _, mode_1, mode_2, mode_3, _, id_1, id_2, id_3] => {
                let sides = [blob(mode_1, id_1), blob(mode_2, id_2), blob(mode_3, id_3)];
                let stages =
                    (1..).zip(sides.clone()).filter_map(|(stage, blob)| Some((stage, blob?)));
                let staged = Staged { stages: stages.collect(), skipped: false };
                let [_, in_head, _] = sides;
                let staged = InIndex { staged, is_intended: false };
                self.dirty.insert(path, Dirty { in_head, staged, is_edited: true });
            }
            _ => {}
        }
        Some(())
    }

    pub fn ignores(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.ignored.contains(&above.into()))
    }
}

/// A map as a list of pairs, since a key in JSON must be text.
pub mod pairs {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use std::collections::BTreeMap;

    pub fn serialize<K: Serialize, V: Serialize, S: Serializer>(
        map: &BTreeMap<K, V>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, K, V, D>(from: D) -> Result<BTreeMap<K, V>, D::Error>
    where
        K: Deserialize<'de> + Ord,
        V: Deserialize<'de>,
        D: Deserializer<'de>,
    {
        Vec::<(K, V)>::deserialize(from).map(BTreeMap::from_iter)
    }
}
