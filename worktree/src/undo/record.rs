//! Writes down what a run changed. Its size follows the changes, and not the tree.

use super::listing::{Dirty, InIndex, Listing, pairs};
use super::look::{Look, Looker};
use crate::before::Before;
use crate::git::Git;
use crate::held::Uncovered;
use crate::import::Imported;
use crate::index::{self, Blob, SUBMODULE};
use crate::private::Checkout;
use crate::state::{Asking, Head, Stash, State};
use crate::unfinished::Unfinished;
use anyhow::{Context, Result};
use policy::{GitDirs, OsText, private_directory, short_name, text};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Where git stands, apart from its index.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// The branch that HEAD is on.
    pub on: Option<OsText>,
    pub commit: Option<String>,
    /// Of the branch that was checked out before the run.
    pub tip: Option<String>,
    #[serde(with = "pairs")]
    pub unfinished: BTreeMap<OsText, Vec<u8>>,
}

impl Standing {
    pub fn of(state: &State, branch: Option<&OsText>) -> Self {
        Self {
            on: if let Head::On(name) = &state.head { Some(name.into()) } else { None },
            commit: state.commit().cloned(),
            tip: branch.and_then(|name| state.refs.get(name.as_os_str())).cloned(),
            unfinished: state
                .unfinished
                .0
                .iter()
                .map(|(path, it)| (path.into(), it.clone()))
                .collect(),
        }
    }

    pub fn head(&self) -> Head {
        let detached = || Head::Detached(self.commit.clone().unwrap_or_default());
        self.on.as_ref().map_or_else(detached, |name| Head::On(name.as_os_str().into()))
    }

    pub fn unfinished(&self) -> Unfinished {
        Unfinished(self.unfinished.iter().map(|(path, it)| (path.0.clone(), it.clone())).collect())
    }

    pub fn is_as(&self, other: &Self) -> bool {
        (&self.on, &self.commit, &self.tip) == (&other.on, &other.commit, &other.tip)
            && self.unfinished().under_way() == other.unfinished().under_way()
    }
}

/// What a path is to become.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Back {
    Nothing,
    Blob(Blob),
    /// What is at the same path among the copies.
    Copy,
    /// It was uncommitted, and too large or one too many to be copied.
    Lost,
    /// It is among those that stay.
    Stays,
}

/// This shape is a stored format: add to it, and change nothing.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Undo {
    /// Such as `r12 (claude)`.
    pub run: String,
    /// Whether it brings the run's work back.
    pub is_redo: bool,
    /// Whether the person moved HEAD during the run, so that the two cannot be told apart.
    pub is_mixed: bool,
    /// Whether an attempt was interrupted, which leaves the checkout between the two.
    pub is_begun: bool,
    pub branch: Option<OsText>,
    /// In each pair, what is there now and what to put back.
    pub git: [Standing; 2],
    #[serde(with = "pairs")]
    pub index: BTreeMap<OsText, [InIndex; 2]>,
    #[serde(with = "pairs")]
    pub files: BTreeMap<OsText, (Option<Look>, Back)>,
    pub copies: OsText,
    /// The stashes to put back, each as its commit and message.
    pub stashes: Vec<(String, String)>,
    /// What no undo removes: new repositories, what only the run's own rules ignore, and what it may have
    /// moved out of an ignored directory.
    pub stays: Vec<OsText>,
}

impl Undo {
    pub(super) fn file(state: &Path, top: &Path) -> PathBuf {
        state.join("undo").join(short_name(top)).with_added_extension("json")
    }

    pub(super) fn save(&self, file: &Path) -> Result<()> {
        private_directory(&file.with_file_name(""))?;
        let draft = file.with_added_extension(sandbox::random_token());
        let saved = std::fs::write(&draft, serde_json::to_vec(self)?)
            .and_then(|()| std::fs::rename(draft, file));
        saved.with_context(|| format!("cannot write {file:?}"))
    }

    /// Notes that `take` has moved HEAD. The files that were taken are the person's from then on, and stay.
    pub fn follow_take(state: &Path, top: &Path, uncovered: Uncovered) -> Result<()> {
        let Uncovered { cover, seats, covered } = uncovered;
        let file = Self::file(state, top);
        let undo =
            std::fs::read(&file).ok().and_then(|it| serde_json::from_slice::<Self>(&it).ok());
        let Some(mut undo) = undo.filter(|it| it.git[0].commit.as_ref() == Some(&cover)) else {
            return Ok(());
        };
        let Standing { commit, tip, .. } = &mut undo.git[0];
        for id in [commit, tip].into_iter().flatten().filter(|id| **id == cover) {
            id.clone_from(&seats);
        }
        for (path, blobs) in covered {
            let [now, back] = blobs.map(InIndex::of);
            undo.index.entry(OsText(path)).or_insert([InIndex::default(), back])[0] = now;
        }
        undo.save(&file)
    }

    /// Such as "3 files (a, b, c), 2 commits on feature".
    fn describe(&self, git: &Git) -> String {
        let [now, back] = &self.git;
        let name =
            |name: &OsText| policy::shell_word(name.strip_prefix("refs/heads").unwrap_or(name));
        let range = now.commit.iter().cloned().chain(back.commit.iter().map(|id| format!("^{id}")));
        let range = Vec::from_iter(["rev-list".into(), "--count".into()].into_iter().chain(range));
        let commits = (now.commit != back.commit).then(|| git.output(&range).ok()).flatten();
        let commits = commits.and_then(|count| String::from_utf8(count).ok()?.trim().parse().ok());
        let on = now.on.as_ref().map_or("a detached HEAD".into(), name);
        let names = Vec::from_iter(self.files.keys().take(3).map(|path| policy::shell_word(path)));
        let more = if self.files.len() > names.len() { ", ..." } else { "" };
        let parts = [
            (!names.is_empty()).then(|| {
                format!("{} ({}{more})", text::counted(self.files.len(), "file"), names.join(", "))
            }),
            match commits {
                Some(count @ 1..) => Some(format!("{} on {on}", text::counted(count, "commit"))),
                _ => (!now.is_as(back)).then(|| format!("HEAD, which is now on {on}")),
            },
            (self.files.is_empty() && now.is_as(back)).then(|| "what is staged or stashed".into()),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }
}

/// What the index and the files have at a path, given what HEAD has.
fn sides(dirty: Option<&Dirty>, in_head: Option<&Blob>) -> (InIndex, Option<Back>) {
    let staged = dirty.map_or(InIndex::of(in_head.cloned()), |it| it.staged.clone());
    let as_staged = staged.staged.stages.get(&0).cloned().map_or(Back::Nothing, Back::Blob);
    (staged, dirty.is_none_or(|it| !it.is_edited).then_some(as_staged))
}

fn outside_the_cone(
    (mut index, file): (InIndex, Option<Back>),
    is_so: bool,
) -> (InIndex, Option<Back>) {
    index.staged.skipped = is_so;
    (index, file.map(|file| if is_so { Back::Nothing } else { file }))
}

/// What a sparse checkout left out, before the run and now.
fn skipped_paths(
    Checkout { git, sparse, .. }: &Checkout,
    place: &Path,
) -> Result<[BTreeSet<OsText>; 2]> {
    let skipped = |index: Option<&Path>| {
        let listed =
            sparse.then(|| git.fed(&index::LIST, b"", index)).transpose()?.unwrap_or_default();
        anyhow::Ok(
            index::entries(&listed)
                .filter(|it| it.is_skipped())
                .map(|it| it.path().into())
                .collect(),
        )
    };
    Ok([skipped(Some(&place.join("index")))?, skipped(None)?])
}

/// The new files that are older than the run, and of which neither git nor the copies have the contents.
/// The run may have moved them out of what git ignores.
fn moved_in(checkout: &Checkout, before: &Before, undo: &Undo) -> Result<Vec<OsText>> {
    let (git, is_in_place) = (&checkout.git, checkout.tier.is_some_and(|tier| tier.has_mounts()));
    let copied = before.looks.iter().filter(|(path, _)| before.has_a_copy(path));
    let copied = BTreeSet::from_iter(copied.filter_map(|(_, look)| look.as_ref()?.sha256()));
    let is_old = |path: &OsText| {
        let found = git.top.join(&**path).symlink_metadata().ok().filter(|found| found.is_file());
        found.is_some_and(|found| {
            // The clock that stamps files lags by a tick.
            let is_earlier = |time: std::time::SystemTime| {
                Some(time + std::time::Duration::from_millis(20)) < before.began
            };
            found.modified().is_ok_and(is_earlier)
                && (!is_in_place || found.created().ok().is_none_or(is_earlier))
        })
    };
    let new = undo.files.iter().filter(|(_, (look, back))| {
        *back == Back::Nothing
            && !look.as_ref().and_then(Look::sha256).is_some_and(|it| copied.contains(it))
    });
    let old = Vec::from_iter(new.map(|(path, _)| path).filter(|path| is_old(path)).cloned());
    let (quoted, named): (Vec<_>, Vec<_>) =
        old.into_iter().partition(|it| it.to_string_lossy().contains(['\n', '"']));
    if named.is_empty() {
        return Ok(quoted);
    }
    let lines = crate::git::joined(named.iter().map(|it| &it.0))
        .into_iter()
        .map(|byte| if byte == 0 { b'\n' } else { byte });
    let ids = git.fed(&["hash-object", "--stdin-paths"], &Vec::from_iter(lines), None)?;
    let known = git.fed(&["cat-file", "--batch-check"], &ids, None)?;
    let unknown = named
        .into_iter()
        .zip(known.split(|byte| *byte == b'\n'))
        .filter(|(_, line)| line.ends_with(b"missing"));
    Ok(unknown.map(|(path, _)| path).chain(quoted).collect())
}

/// Compares the checkout with `before`. Returns what changed, in words, if anything did.
pub fn record(
    checkout: &Checkout,
    place: &Path,
    before: &Before,
    imported: &Imported,
) -> Result<Option<String>> {
    let (Checkout { git, .. }, Some(was)) = (checkout, &before.listing) else { return Ok(None) };
    let dirs = GitDirs::of(&git.top).context("it is no longer a checkout")?;
    let (status, asking) = (Listing::start(git)?, Asking::start(git)?);
    let (first, last) = (checkout.first_state(place)?, asking.finish(git, &dirs)?);
    let (is, branch) = (Listing::finish(status)?, first.branch().map(OsText::from));
    let dropped = first.stashes.iter().filter(|stash| !last.stashes.contains(stash));
    let mut undo = Undo {
        run: before.run.clone(),
        git: [&last, &first].map(|state| Standing::of(state, branch.as_ref())),
        branch,
        copies: before.directory.clone(),
        stashes: dropped.map(|Stash { id, message }| (id.clone(), message.clone())).collect(),
        ..Undo::default()
    };
    undo.is_mixed = !undo.git[0].is_as(&undo.git[1]) && !imported.moved_head;

    let empty = crate::import::empty_tree(checkout.digits());
    let [old, new] = [&first, &last].map(|state| state.commit().map_or(empty, String::as_str));
    let committed =
        (old != new).then(|| git.output(&["diff-tree", "-r", "-z", old, new])).transpose()?;
    let committed = committed.unwrap_or_default();
    let committed =
        BTreeMap::from_iter(index::raw_changes(&committed).map(|(path, it)| (OsText(path), it)));
    let paths = committed.keys().chain(was.dirty.keys()).chain(is.dirty.keys());
    let mut looker = Looker::new(&git.top);
    let [skipped_before, skipped] = skipped_paths(checkout, place)?;
    for path in BTreeSet::from_iter(paths) {
        let dirty = [was, &is].map(|listing| listing.dirty.get(path));
        let either = dirty.iter().flatten().next().and_then(|it| it.in_head.clone());
        let [old, new] = committed.get(path).cloned().unwrap_or([either.clone(), either]);
        let ((staged_before, back), (staged, file)) =
            (sides(dirty[0], old.as_ref()), sides(dirty[1], new.as_ref()));
        let ((staged_before, back), (staged, file)) = (
            outside_the_cone((staged_before, back), skipped_before.contains(path)),
            outside_the_cone((staged, file), skipped.contains(path)),
        );
        // A commit is undone as a whole, and else only what the seat could have changed.
        if !checkout.can_write(path) && !committed.contains_key(path) {
            continue;
        } else if staged != staged_before {
            undo.index.insert(path.clone(), [staged, staged_before]);
        }
        let is_a_submodule = [&old, &new].into_iter().flatten().any(|blob| blob.mode == SUBMODULE);
        let back = match (before.looks.get(path), back) {
            _ if is_a_submodule => continue,
            (Some(look), _) if looker.is_still(path, look.as_ref()) => continue,
            (Some(None), _) => Back::Nothing,
            (Some(_), _) if before.has_a_copy(path) => Back::Copy,
            (Some(_), _) => Back::Lost,
            // What git ignored is the person's, even if the run has changed the rules.
            (None, Some(Back::Nothing)) if was.ignores(path) => continue,
            (None, back) if back == file => continue,
            (None, back) => back.unwrap_or(Back::Nothing),
        };
        match (looker.at(path), back) {
            (None, Back::Nothing) => {}
            (now, back) => _ = undo.files.insert(path.clone(), (now, back)),
        }
    }
    let changes_rules = undo.files.keys().any(|path| path.ends_with(".gitignore"));
    let is_news = |path: &OsText| {
        !was.ignores(path) && (changes_rules || git.top.join(&**path).join(".git").exists())
    };
    undo.stays.extend(is.ignored.into_iter().filter(is_news));
    undo.stays.retain(|path| !undo.files.contains_key(path));
    let moved = moved_in(checkout, before, &undo)?;
    // It still counts as a change, and is only not removed.
    for path in moved {
        undo.files.entry(path.clone()).and_modify(|(_, back)| *back = Back::Stays);
        undo.stays.push(path);
    }
    let is_empty = undo.files.is_empty() && undo.index.is_empty() && undo.stashes.is_empty();
    if is_empty && undo.git[0].is_as(&undo.git[1]) {
        return Ok(None);
    }
    undo.save(&Undo::file(&before.state, &git.top))?;
    Ok(Some(undo.describe(git)))
}
