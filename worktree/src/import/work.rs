//! What a seat did in its git directory, less what it may not bring out.

use super::landing::{is_working, starts};
use super::objects::Objects;
use super::remotes;
use crate::git_files::read;
use crate::index::{self, Blob, SUBMODULE, Staged};
use crate::private::{Checkout, FIRST, GIVEN_INDEX};
use crate::reflog::{self, Entry};
use crate::state::{Head, Refs, State, is_well_formed, packed};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The ids of a file with nothing in it, and of a tree with nothing in it, in each hash.
const EMPTY: [(&str, &str); 2] = [
    ("e69de29bb2d1d6434b8b29ae775ad8c2e48c5391", "4b825dc642cb6eb9a060e54bf8d69288fbee4904"),
    (
        "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
        "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321",
    ),
];

pub fn empty_tree(digits: usize) -> &'static str {
    EMPTY[usize::from(digits > 40)].1
}

pub struct Work {
    pub first: State,
    pub seat: State,
    /// What is to change in the index.
    pub staged: BTreeMap<PathBuf, Staged>,
    /// The paths of `git add -N`.
    pub intended: Vec<PathBuf>,
    /// The entries that the seat added to each log.
    pub logs: BTreeMap<OsString, Vec<Entry>>,
    /// What a task made beside its branch. It stays out of the repository.
    pub leftovers: Refs,
    /// The remote that it gave each branch.
    pub upstreams: BTreeMap<String, String>,
}

impl Work {
    pub fn read(objects: &Objects, is_task: bool, notes: &mut Vec<String>) -> Result<Self> {
        let Objects { checkout, place, private } = objects;
        let first = checkout.first_state(place)?;
        let mut seat = State::of_the_seat(private)?;
        if seat.unfinished.make_harmless(&first.unfinished) {
            notes.push("The steps of the agent's unfinished rebase that run a command or move another branch were left out. To see the rest: git rebase --edit-todo".into());
        }
        let [before, after] =
            [*place, private].map(|dir| String::from_utf8_lossy(&read(dir, "config")).into_owned());
        let of_remotes = remotes::set_back(checkout, &first, &mut seat);
        notes.extend(remotes::note(checkout, &of_remotes).filter(|_| checkout.own));
        let mut upstreams = remotes::upstreams(checkout, &after);
        upstreams.retain(|_, _| checkout.own);
        let is_upstream = |line: &str| {
            upstreams.iter().any(|(branch, remote)| {
                [format!("remote = {remote}"), format!("merge = refs/heads/{branch}")]
                    .contains(&line.trim().into())
            })
        };
        let before: HashSet<_> = before.lines().collect();
        let (mut section, mut set) = (String::new(), BTreeSet::new());
        for line in after.lines() {
            match line.strip_prefix('[') {
                Some(header) => section = header.replace(" \"", ".").replace(['"', ']'], ""),
                None if before.contains(line) || is_upstream(line) => {}
                None => set.extend(line.split_once('=').map(|(key, _)| {
                    policy::text::clipped(&format!("{section}.{}", key.trim()), 80)
                })),
            }
        }
        if checkout.own && !set.is_empty() {
            notes.push(format!("A run does not change git's settings, so the agent's {} did not come back. To set one: git config", policy::text::listed(set)));
        }
        let branches =
            seat.refs.keys().filter(|name| starts(name, "refs/heads/") && is_well_formed(name));
        let logged = branches.cloned().chain(first.branch()).chain(["HEAD".into()]);
        let logs =
            logged.map(|name| (reflog::added(&place.join(FIRST), private, name.as_ref()), name));
        let logs =
            logs.filter(|(entries, _)| !entries.is_empty()).map(|(entries, name)| (name, entries));
        let mut work = Self {
            logs: logs.collect(),
            first,
            seat,
            staged: BTreeMap::new(),
            intended: Vec::new(),
            leftovers: Refs::new(),
            upstreams,
        };
        if !checkout.own {
            work.keep_to_one_branch(is_task);
        }

        let given = Some(place.join(GIVEN_INDEX))
            .filter(|given| given.exists())
            .unwrap_or(place.join("index"));
        let index = read(private, "index");
        // A seat that removed its index has staged nothing, and must not empty the real one.
        let has_staged = !index.is_empty() && index != read(place, &given);
        if has_staged || !work.is_empty() {
            objects.restore_settings()?;
        }
        if has_staged {
            work.read_index(objects, &given)?;
        }
        Ok(work)
    }

    /// Takes all that a task did beside its own branch out of `seat`.
    fn keep_to_one_branch(&mut self, any_name_counts: bool) {
        let (first, seat) = (&self.first, &mut self.seat);
        let mut others = std::mem::replace(&mut seat.refs, first.refs.clone());
        others.retain(|name, id| first.refs.get(name) != Some(id) && !is_working(name));
        let own = first.branch().unwrap_or_default();
        // A task has one branch, whatever name the seat chose to work under.
        let worked_on = match &seat.head {
            Head::On(name)
                if any_name_counts && starts(name, "refs/heads/") && !others.contains_key(&own) =>
            {
                name.clone()
            }
            _ => own.clone(),
        };
        seat.refs.extend(others.remove(&worked_on).map(|id| (own.clone(), id)));
        let log = self.logs.remove(&worked_on);
        self.logs.retain(|name, _| name == "HEAD");
        self.logs.extend(log.map(|log| (own, log)));

        let autostashes = seat.unfinished.autostashes().map(String::from);
        let stashes =
            seat.stashes.drain(..).map(|stash| stash.id).chain(autostashes.collect::<Vec<_>>());
        let name =
            |at| if at == 0 { "refs/stash".into() } else { format!("refs/stashes/{at}").into() };
        others.extend(stashes.enumerate().map(|(at, id)| (name(at), id)));
        // Commits that were made on a detached HEAD and then left have no ref at all.
        for (at, pair) in self
            .logs
            .get(std::ffi::OsStr::new("HEAD"))
            .iter()
            .flat_map(|log| log.windows(2))
            .enumerate()
        {
            let is_left =
                pair[1].message.starts_with(&format!("checkout: moving from {}", pair[1].old));
            if is_left && !pair[0].message.starts_with("checkout:") {
                others.insert(format!("refs/left/{at}").into(), pair[1].old.clone());
            }
        }
        match (&seat.head, &first.head) {
            (Head::Detached(_), Head::Detached(_)) => {}
            (head, _) if *head == Head::On(worked_on) => seat.head = first.head.clone(),
            (head, _) => {
                others.extend(
                    seat.commit()
                        .filter(|_| matches!(head, Head::Detached(_)))
                        .map(|id| ("refs/detached".into(), id.clone())),
                );
                (seat.head, seat.unfinished) = (first.head.clone(), first.unfinished.clone());
            }
        }
        self.leftovers = others;
    }

    fn read_index(&mut self, objects: &Objects, given: &Path) -> Result<()> {
        let Checkout { git, sparse, pinned, .. } = objects.checkout;
        let mut listing = git.command(&index::LIST);
        let before = super::super::git::Running::start(listing.env("GIT_INDEX_FILE", given))?;
        let after = objects.contained(&index::LIST, "", None)?;
        for (path, [before, mut after]) in index::differences(&before.finish()?, &after) {
            let is_plain =
                path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
            if !is_plain || !objects.checkout.can_write(&path) {
                continue;
            }
            let file = git.top.join(&path);
            // The host's git would enter a new submodule, and obey the config that it found there.
            let is_submodule = |blob: &Blob| blob.mode == SUBMODULE;
            if !before.stages.values().any(is_submodule)
                && file.join(".git").symlink_metadata().is_ok()
            {
                after.stages.retain(|_, blob| !is_submodule(blob));
            }
            // Git is never told to overlook a file that is there, unless the person told it so.
            let is_pinned = pinned.iter().any(|pinned| **pinned == *path);
            after.skipped &=
                !is_pinned && (before.skipped || (*sparse && file.symlink_metadata().is_err()));
            if after.stages != before.stages || (after.skipped != before.skipped && !is_pinned) {
                self.staged.insert(path, after);
            }
        }

        // A path that is only to be added later is listed as an empty file.
        let (blob, tree) = EMPTY[usize::from(objects.checkout.digits() > 40)];
        let is_empty =
            |staged: &Staged| staged.stages.get(&0).is_some_and(|found| found.id == blob);
        if self.staged.values().any(is_empty) {
            let compare =
                ["diff-index", "--cached", "--ita-invisible-in-index", "--name-only", "-z", tree];
            let added = objects.contained(&compare, "", None)?;
            let added: HashSet<_> = crate::git::paths(&added).collect();
            for (path, staged) in self
                .staged
                .iter_mut()
                .filter(|(path, it)| is_empty(it) && !added.contains(path.as_path()))
            {
                *staged = Staged::default();
                let is_there =
                    git.top.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir());
                self.intended.extend(is_there.then(|| path.clone()));
            }
        }
        Ok(())
    }

    /// Git takes only commits for stashes, and in the logs of branches.
    pub fn keep_only_commits(&mut self, others: &BTreeSet<String>) {
        self.seat.stashes.retain(|stash| !others.contains(&stash.id));
        self.logs
            .values_mut()
            .for_each(|log| log.retain(|entry| entry.ids().all(|id| !others.contains(id))));
    }

    /// Whether HEAD, the branch that it was on, or an unfinished merge is not as it was.
    pub fn moves_head(&self) -> bool {
        let Self { first, seat, .. } = self;
        let branch = first.branch().unwrap_or_default();
        first.head != seat.head
            || first.unfinished.under_way() != seat.unfinished.under_way()
            || seat.refs.get(&branch).is_some_and(|id| Some(id) != first.refs.get(&branch))
    }

    /// The commit of the branch that the seat switched to, if it existed and the seat added nothing.
    pub fn switched_to(&self) -> Option<&String> {
        let Head::On(name) = &self.seat.head else { return None };
        self.seat
            .commit()
            .filter(|id| self.seat.head != self.first.head && self.first.refs.get(name) == Some(id))
    }

    pub fn changes_the_checkout(&self) -> bool {
        self.moves_head()
            || !self.staged.is_empty()
            || self.first.unfinished != self.seat.unfinished
    }

    pub fn is_empty(&self) -> bool {
        let Self { first, seat, logs, leftovers, .. } = self;
        !self.changes_the_checkout()
            && (first.refs == seat.refs && first.stashes == seat.stashes)
            && (logs.is_empty() && leftovers.is_empty() && self.upstreams.is_empty())
    }

    /// What the seat's refs, stashes, logs and unfinished work name, and no ref did before.
    pub fn commits(&self) -> BTreeSet<String> {
        let Self { first, seat, logs, .. } = self;
        let logged = logs.values().flatten().flat_map(Entry::ids);
        let named = seat
            .refs
            .values()
            .chain(seat.commit())
            .chain(seat.stashes.iter().map(|stash| &stash.id));
        let known: HashSet<_> = first
            .refs
            .values()
            .chain(first.commit())
            .map(String::as_str)
            .chain(first.unfinished.ids())
            .collect();
        let all = named.chain(logged).map(String::as_str).chain(seat.unfinished.ids());
        all.filter(|id| !known.contains(id)).map(Into::into).collect()
    }

    /// Every object that must be in the real repository for this to be applied.
    pub fn tips(&self) -> BTreeSet<String> {
        let blobs = self.staged.values().flat_map(|staged| staged.stages.values());
        let blobs = blobs.filter(|blob| blob.mode != SUBMODULE).map(|blob| blob.id.clone());
        self.commits().into_iter().chain(blobs).collect()
    }

    /// All that the seat made, as refs for a bundle.
    pub fn everything(&self) -> Refs {
        let Self { first, seat, leftovers, .. } = self;
        let mut refs = seat.refs.clone();
        refs.retain(|name, id| first.refs.get(name) != Some(id));
        if let Head::Detached(id) = &seat.head {
            refs.insert("refs/detached".into(), id.clone());
        }
        let stashes = seat.stashes.iter().filter(|stash| !first.stashes.contains(stash));
        refs.extend(
            stashes
                .enumerate()
                .map(|(at, stash)| (format!("refs/stashes/{at}").into(), stash.id.clone())),
        );
        refs.into_iter().chain(leftovers.clone()).collect()
    }
}

impl Checkout {
    /// The repository as it was before the turn, from what was saved in `place`.
    pub fn first_state(&self, place: &Path) -> Result<State> {
        let head = match &self.old {
            Some(id) if self.head.as_os_str() == "HEAD" => Head::Detached(id.clone()),
            _ => Head::On(self.head.0.clone().into()),
        };
        State::with_files(&place.join(FIRST), head, packed(&std::fs::read(place.join("refs"))?))
    }
}
