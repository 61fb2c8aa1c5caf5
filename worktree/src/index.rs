//! Git's index: what differs between two of them, and its entries for a copy of the files.

use crate::git::{fields, is_null, object_id, path_of, split_at};
use sha2::Digest;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

/// The arguments with which git lists an index for [`entries`].
pub const LIST: [&str; 4] = ["ls-files", "--stage", "-v", "-z"];
pub const SUBMODULE: &str = "160000";

/// A version of a file, as git names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Blob {
    pub mode: String,
    pub id: String,
}

/// What an index has for one path.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Staged {
    /// By stage: 0, or those of a conflict. Empty if the path is not there.
    pub stages: BTreeMap<u8, Blob>,
    /// Whether git leaves the file alone, as outside a sparse checkout.
    pub skipped: bool,
}

impl Staged {
    pub fn of(blob: Option<Blob>) -> Self {
        Self { stages: blob.map(|blob| (0, blob)).into_iter().collect(), skipped: false }
    }
}

/// One line of a listing: "TAG MODE ID STAGE<tab>PATH".
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Entry<'a>(&'a [u8]);

pub fn entries(listing: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    fields(listing).map(Entry)
}

impl<'a> Entry<'a> {
    pub fn path(self) -> &'a Path {
        path_of(split_at(self.0, b'\t').1)
    }

    pub fn is_skipped(self) -> bool {
        self.0[0].eq_ignore_ascii_case(&b'S')
    }

    /// Whether git was told not to look for changes in the file.
    pub fn is_overlooked(self) -> bool {
        self.is_skipped() || self.0[0].is_ascii_lowercase()
    }

    pub fn is_in_conflict(self) -> bool {
        !split_at(self.0, b'\t').0.ends_with(b" 0")
    }

    pub fn is_submodule(self) -> bool {
        self.0.get(2..8) == Some(SUBMODULE.as_bytes())
    }

    pub fn staged(self) -> Option<(u8, Blob)> {
        let words: Vec<_> = str::from_utf8(split_at(self.0, b'\t').0).ok()?.split(' ').collect();
        let [_, mode, id, stage] = words[..] else { return None };
        let is_known = ["100644", "100755", "120000", SUBMODULE].contains(&mode);
        let blob = Blob { mode: mode.into(), id: object_id(id.as_bytes())?.into() };
        Some((stage.parse().ok().filter(|stage| *stage < 4 && is_known)?, blob))
    }
}

/// For each path that differs, what the two listings have.
pub type Differences = BTreeMap<PathBuf, [Staged; 2]>;

pub fn differences(before: &[u8], after: &[u8]) -> Differences {
    // Both are sorted, so what they share at either end needs no second look.
    let [old, new] = [before, after].map(|listing| entries(listing).collect::<Vec<_>>());
    let start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let end = old[start..]
        .iter()
        .rev()
        .zip(new[start..].iter().rev())
        .take_while(|(old, new)| old == new)
        .count();
    let [only_old, only_new] =
        [&old, &new].map(|all| HashSet::<_>::from_iter(&all[start..all.len() - end]));
    let paths: HashSet<_> =
        only_old.symmetric_difference(&only_new).map(|entry| entry.path().as_os_str()).collect();
    let mut found = Differences::new();
    for (side, all) in [old, new].iter().enumerate() {
        for entry in all.iter().filter(|entry| paths.contains(entry.path().as_os_str())) {
            let staged = &mut found.entry(entry.path().into()).or_default()[side];
            staged.stages.extend(entry.staged());
            staged.skipped |= entry.is_skipped();
        }
    }
    found
}

/// Each path in git's raw output with `-z`, with its version in the first parent and afterwards.
pub fn raw_changes(output: &[u8]) -> impl Iterator<Item = (PathBuf, [Option<Blob>; 2])> {
    let mut fields = fields(output);
    std::iter::from_fn(move || {
        // A colon for each parent, then a mode for each side, an id for each side, and a status.
        let summary = fields.find(|field| field.trim_ascii_start().starts_with(b":"))?;
        let words: Vec<_> =
            str::from_utf8(summary).ok()?.trim().trim_start_matches(':').split(' ').collect();
        let sides = words.len() / 2;
        let blob = |side: usize| {
            let (mode, id) = (words.get(side)?, words.get(sides + side)?);
            (!is_null(id)).then(|| Blob { mode: (*mode).into(), id: (*id).into() })
        };
        Some((path_of(fields.next()?).into(), [blob(0), blob(sides.saturating_sub(1))]))
    })
}

/// The input with which `git update-index -z --index-info` makes each path as given.
pub fn updates<'a>(
    wanted: impl Iterator<Item = (&'a PathBuf, &'a Staged)>,
    digits: usize,
) -> Vec<u8> {
    let (mut removals, mut additions) = (Vec::new(), Vec::new());
    for (path, staged) in wanted {
        let line = |front: String| {
            [front.as_bytes(), b"\t", path.as_os_str().as_encoded_bytes(), b"\0"].concat()
        };
        removals.extend(line(format!("0 {}", "0".repeat(digits))));
        additions.extend(
            staged
                .stages
                .iter()
                .flat_map(|(stage, Blob { mode, id })| line(format!("{mode} {id} {stage}"))),
        );
    }
    [removals, additions].concat()
}

/// What an entry records of its file: ten numbers, from the change time to the size.
pub type Stat = [u32; 10];

/// Offers `update` each entry of the person's own `index`, whose ids have `id_bytes`. No git
/// command does that without reading every file. Gives `None` for a format that is not known.
pub fn restamp(
    mut index: Vec<u8>,
    id_bytes: usize,
    update: impl Fn(&Path, Stat) -> Stat,
) -> Option<Vec<u8>> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let version = number(&index, 4)
        .filter(|version| (2..=4).contains(version) && index.starts_with(b"DIRC"))?;
    let (mut at, mut name) = (12, Vec::new());
    for _ in 0..number(&index, 8)? {
        let flags = at + size_of::<Stat>() + id_bytes;
        let mut next = flags + if index.get(flags)? & 0x40 == 0 { 2 } else { 4 };
        // Version 4 first says how much of the last name to drop, in seven bits a byte.
        let mut dropped = name.len();
        if version == 4 {
            let length = index.get(next..)?.iter().take(4).position(|byte| *byte < 0x80)? + 1;
            let digits = index[next..next + length].iter().map(|byte| usize::from(byte & 0x7f));
            (dropped, next) =
                (digits.reduce(|sum, digit| (sum + 1) * 0x80 + digit)?, next + length);
        }
        name.truncate(name.len().checked_sub(dropped)?);
        let rest = split_at(index.get(next..)?, 0).0;
        name.extend(rest);
        next += rest.len() + 1;
        let stat = std::array::from_fn(|field| number(&index, at + 4 * field).unwrap_or(0));
        index[at..at + size_of::<Stat>()]
            .copy_from_slice(update(path_of(&name), stat).map(u32::to_be_bytes).as_flattened());
        at = if version == 4 { next } else { at + (next - at).next_multiple_of(8) };
    }
    index.truncate(index.len().checked_sub(id_bytes)?);
    let sum = if id_bytes == 20 {
        sha1::Sha1::digest(&index).to_vec()
    } else {
        sha2::Sha256::digest(&index).to_vec()
    };
    index.extend(sum);
    Some(index)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::cell::RefCell;
    use std::process::Command;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 30, ..Default::default()
        })]

        #[test]
        fn git_reads_what_was_restamped(names in prop::collection::btree_set("(d{150}/)?[abc]{1,9}", 1..8), version in 2..5, wide: bool) {
            let scratch = tempfile::tempdir().unwrap();
            let git = |script: String| {
                let output = Command::new("sh").env_clear().current_dir(&scratch).args(["-ec", &script]).output().unwrap();
                assert!(output.status.success(), "{output:?}");
                String::from_utf8(output.stdout).unwrap()
            };
            let (format, all) = (if wide { "sha256" } else { "sha1" }, Vec::from_iter(names.clone()).join(" "));
            git(format!("git init -q --object-format={format}; for n in {all}; do mkdir -p $(dirname $n); touch $n; done
                git add -N $n; git add .; git update-index --skip-worktree --index-version {version} $n"));
            let (file, seen) = (scratch.path().join(".git/index"), RefCell::new(Vec::new()));
            let index = restamp(std::fs::read(&file).unwrap(), if wide { 32 } else { 20 }, |path, mut stat| {
                seen.borrow_mut().push(path.display().to_string());
                stat[9] = 4242;
                stat
            });
            std::fs::write(file, index.unwrap()).unwrap();
            prop_assert_eq!(seen.into_inner(), Vec::from_iter(names.clone()));
            prop_assert_eq!(git("git fsck 2>&1; git ls-files --debug".into()).matches("size: 4242").count(), names.len());
        }
    }
}
