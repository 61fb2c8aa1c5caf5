//! Writes down what a run changed. Its size follows the changes, and not the tree.

use super::listing::{Dirty, InIndex, Listing, pairs};
use super::look::{Look, Looker};
use crate::before::Before;
use crate::git::Git;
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
    /// What the run made and no undo removes: repositories, and what only its own rules ignore.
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
    (staged, Some(as_staged).filter(|_| !dirty.is_some_and(|it| it.is_edited)))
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
    for path in BTreeSet::from_iter(paths) {
        let dirty = [was, &is].map(|listing| listing.dirty.get(path));
        let either = dirty.iter().flatten().next().and_then(|it| it.in_head.clone());
        let [old, new] = committed.get(path).cloned().unwrap_or([either.clone(), either]);
        let ((staged_before, back), (staged, file)) =
            (sides(dirty[0], old.as_ref()), sides(dirty[1], new.as_ref()));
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
            (None, Back::Nothing) => {
                undo.stays.extend(git.top.join(&**path).join(".git").exists().then(|| path.clone()))
            }
            (now, back) => _ = undo.files.insert(path.clone(), (now, back)),
        }
    }
    let changes_rules = undo.files.keys().any(|path| path.ends_with(".gitignore"));
    undo.stays.extend(is.ignored.into_iter().filter(|path| changes_rules && !was.ignores(path)));
    let is_empty = undo.files.is_empty() && undo.index.is_empty() && undo.stashes.is_empty();
    if is_empty && undo.git[0].is_as(&undo.git[1]) {
        return Ok(None);
    }
    undo.save(&Undo::file(&before.state, &git.top))?;
    Ok(Some(undo.describe(git)))
}
