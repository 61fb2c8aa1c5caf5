//! Tells the versions of a file that the repository already had from those that a seat wrote.

use super::Guard;
use crate::index::{self, Blob, raw_changes};
use crate::private::Checkout;
use crate::state::State;
use anyhow::Result;
use policy::OsText;
use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The branches of tasks and of work that was set aside, which no person has taken yet.
const SEATS_OWN: [&str; 3] = ["refs/heads/seatbox/", "refs/tags/seatbox/", "refs/heads/mooting/"];
const LOG: [&str; 12] = [
    "log",
    "--stdin",
    "--ignore-missing",
    "--format=",
    "--raw",
    "-z",
    "--root",
    "--no-abbrev",
    "--no-renames",
    "--no-follow",
    "--no-show-signature",
    "--full-history",
];

pub struct History<'a> {
    checkout: &'a Checkout,
    place: &'a Path,
    guard: &'a Guard,
    first: &'a State,
}

impl<'a> History<'a> {
    pub fn new(
        checkout: &'a Checkout,
        place: &'a Path,
        guard: &'a Guard,
        first: &'a State,
    ) -> Self {
        Self { checkout, place, guard, first }
    }

    /// Where the person's history began the turn. There can be very many `tags`.
    fn tips(&self, tags: bool) -> BTreeSet<&String> {
        let is_theirs = |name: &[u8]| {
            !SEATS_OWN.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
                && (tags || !name.starts_with(b"refs/tags/"))
        };
        let refs = self.first.refs.iter().filter(|(name, _)| is_theirs(name.as_encoded_bytes()));
        refs.map(|(_, id)| id)
            .chain(self.first.commit())
            .chain(self.first.stashes.iter().map(|stash| &stash.id))
            .collect()
    }

    /// What the commits under `tips` that are not the person's did to each file.
    pub fn written(&self, tips: &BTreeSet<String>) -> Result<BTreeSet<(PathBuf, Option<Blob>)>> {
        if tips.is_empty() {
            return Ok(BTreeSet::new());
        }
        let theirs = self.tips(false).into_iter().map(|id| format!("^{id}\n"));
        let range: String = tips.iter().map(|id| format!("{id}\n")).chain(theirs).collect();
        let output =
            self.checkout.git.fed(&[&LOG[..], &["-c"]].concat(), range.as_bytes(), None)?;
        Ok(raw_changes(&output).map(|(path, [_, blob])| (path, blob)).collect())
    }

    /// The versions of `paths` that were the person's before the turn: in their history, in their
    /// index, or in their files.
    pub fn known(&self, paths: &BTreeSet<PathBuf>) -> Result<BTreeSet<(PathBuf, Blob)>> {
        let git = &self.checkout.git;
        // Git reads these one on each line. A stranger name is left unknown, and so is held back.
        let is_plain = |path: &&str| !path.contains(char::is_control) && !path.starts_with('"');
        let names: Vec<_> =
            paths.iter().filter_map(|path| path.to_str()).filter(is_plain).collect();
        if names.is_empty() {
            return Ok(BTreeSet::new());
        }
        let mut known = BTreeSet::new();
        let tips: String = self.tips(true).iter().map(|id| format!("{id}\n")).collect();
        if !tips.is_empty() {
            let input = format!("{tips}--\n{}\n", names.join("\n"));
            let output =
                git.fed(&[&LOG[..], &["--diff-merges=separate"]].concat(), input.as_bytes(), None)?;
            known.extend(raw_changes(&output).filter_map(|(path, [_, blob])| Some((path, blob?))));
        }

        let listing = git.fed(&index::LIST, b"", Some(&self.place.join("index")))?;
        let staged = index::entries(&listing).filter(|entry| paths.contains(entry.path()));
        let mut present: Vec<_> =
            staged.filter_map(|entry| Some((entry.path().into(), entry.staged()?.1))).collect();
        let mode = |name: &&str| {
            git.top
                .join(name)
                .symlink_metadata()
                .ok()
                .filter(|it| it.is_file())
                .map(|it| it.permissions().mode())
        };
        let files: Vec<_> = names.iter().filter_map(|name| Some((*name, mode(name)?))).collect();
        let input: String = files.iter().map(|(name, _)| format!("{name}\n")).collect();
        let ids = String::from_utf8(git.fed(
            &["hash-object", "--stdin-paths"],
            input.as_bytes(),
            None,
        )?)?;
        present.extend(files.iter().zip(ids.lines()).map(|((name, mode), id)| {
            (
                PathBuf::from(name),
                Blob {
                    mode: if mode & 0o100 == 0 { "100644" } else { "100755" }.into(),
                    id: id.into(),
                },
            )
        }));

        // Once the person has a seat's version in their own checkout, it is theirs.
        let mut store = self.guard.store()?;
        present.iter().for_each(|(path, blob)| {
            _ = store.list.distrusted.remove(&(OsText(path.clone()), blob.clone()))
        });
        known.retain(|(path, blob)| {
            !store.list.distrusted.contains(&(OsText(path.clone()), blob.clone()))
        });
        known.extend(present);
        store.save().map(|()| known)
    }
}
