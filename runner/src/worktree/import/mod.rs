//! Brings what a seat did in its git directory into the real one.
//!
//! Three states are compared: the repository before the turn, as the seat left it, and as it is
//! now. HEAD, its branch, the index and any unfinished merge are applied together or not at all, and
//! never over something that the person did meanwhile. The whole can be repeated after a crash.

mod apply;
mod cover;
mod landing;
mod notes;
mod objects;
mod work;

use super::git::{fields, path_of, split_at};
use super::held::Guard;
use super::index::{self, Staged};
use super::private::Checkout;
use super::reflog;
use super::state::{Asking, Head, State, read};
use crate::project::private_directory;
use adapters::{GitDirs, shell_word};
use anyhow::{Context, Result};
use apply::IndexLock;
use landing::{Facts, Landing, short, starts};
use notes::Clash;
use objects::Objects;
use sandbox::scratch::make_plain;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use work::Work;

/// The private git directory's name once the turn is over. On a Mac a process may outlive its turn,
/// and its rules go by path.
const TAKEN: &str = "taken";

#[derive(Default)]
pub struct Imported {
    pub notes: Vec<String>,
    /// Why the seat's work was not applied, and where it is instead.
    pub refusal: Option<String>,
    /// The files in the seat's commits that tools run unasked.
    pub flagged: BTreeSet<PathBuf>,
    /// Whether one more commit was made, to keep such files out of HEAD.
    pub covered: bool,
    /// The paths that changed in the real index.
    pub staged: BTreeMap<PathBuf, Staged>,
}

/// Marks an error after which the import must be tried again, and not given up.
#[derive(Debug)]
struct Unsettled;

impl std::fmt::Display for Unsettled {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the repository could not be updated")
    }
}

struct Import<'a> {
    checkout: &'a Checkout,
    place: &'a Path,
    objects: Objects<'a>,
    guard: Option<&'a Guard>,
    /// Where to keep what cannot enter the repository.
    kept: &'a Path,
}

/// An error leaves `place` as it is, for another try. What cannot be imported goes under `kept`.
pub fn import(
    checkout: &Checkout,
    guard: Option<&Guard>,
    place: &Path,
    kept: &Path,
    is_task: bool,
) -> Result<Imported> {
    let (private, seats) = (place.join(TAKEN), place.join("git"));
    if !private.exists() {
        if !seats.exists() {
            return Ok(Imported::default());
        }
        fs::rename(seats, &private)?;
    }
    make_plain(&private);
    let objects = Objects { checkout, place, private: private.clone() };
    let import = Import { checkout, place, objects, guard, kept };
    match import.run(is_task) {
        Err(error) if !import.is_retryable(&error) => {
            // With no HEAD, git will not take it for a repository and obey what is in it.
            let head = private.join("HEAD");
            if head.exists() {
                fs::rename(&head, head.with_extension(sandbox::random_token()))?;
            }
            private_directory(kept.parent().unwrap_or(kept))?;
            fs::rename(&private, kept)?;
            let refusal = format!(
                "the seat's git directory is damaged, and was not imported. Its files are still in the worktree, and its objects and refs are in {}. {error:#}",
                shell_word(kept)
            );
            Ok(Imported { refusal: Some(refusal), ..Imported::default() })
        }
        imported => imported,
    }
}

impl Import<'_> {
    /// Whether trying again later could help, as against the seat's work being at fault. Git's
    /// messages cannot tell, since they quote what the seat wrote.
    fn is_retryable(&self, error: &anyhow::Error) -> bool {
        let needed =
            self.place.join("pack").metadata().map_or(0, |pack| pack.len()) * 2 + (8 << 20);
        let full = |path: &Path| {
            rustix::fs::statvfs(path).is_ok_and(|disk| disk.f_bavail * disk.f_frsize < needed)
        };
        let ours =
            error.is::<Unsettled>() || error.is::<sandbox::Error>() || error.is::<std::io::Error>();
        ours || full(self.place) || full(&self.checkout.stores[0])
    }

    fn run(&self, is_task: bool) -> Result<Imported> {
        let Checkout { git, own, .. } = self.checkout;
        let dirs = GitDirs::of(&git.top)
            .with_context(|| format!("{:?} is no longer a checkout", git.top.0))?;
        let mut imported = Imported::default();
        let mut work = Work::read(&self.objects, is_task, &mut imported.notes)?;
        if work.is_empty() {
            return Ok(imported);
        }
        if let Err(error) = self.admit(&mut work) {
            anyhow::ensure!(!self.is_retryable(&error), error);
            let way =
                self.objects.bundle(&work.everything(), &self.kept.with_extension("bundle"))?;
            imported.refusal = Some(format!(
                "git refuses the seat's work, so nothing was applied: {error:#}\n{way}"
            ));
            return Ok(imported);
        }
        super::filters::import_large_files(self.checkout, &self.objects.private)?;
        let mut clash = self.outside_the_grant(&work)?;
        if let Some(guard) = self.guard.filter(|_| *own) {
            clash = clash.or(cover::hold_back(
                self.checkout,
                self.place,
                guard,
                &mut work,
                &mut imported,
            )?);
        }

        let turn = self.place.file_name().unwrap_or_default();
        let mut lock =
            work.changes_the_checkout().then(|| IndexLock::take(&dirs, turn)).transpose()?;
        let now = Asking::start(git)?.finish(git, &dirs)?;
        let facts = self.facts(&work)?;
        let clash = match (clash, &mut lock) {
            (Some(clash), _) => Some(clash),
            (_, Some(Err(file))) => Some(Clash::Locked(file.clone())),
            (_, Some(Ok(lock))) => self.apply(&dirs, &work, &now, &facts, lock, &mut imported)?,
            (_, None) => self.land(&dirs, &work, &now, &facts, &mut imported).map(|()| None)?,
        };
        if let Some(clash) = clash {
            lock.iter_mut().flatten().for_each(|lock| lock.binding = false);
            self.set_aside(&dirs, &mut work, &now, &facts, &clash, &mut imported)?;
        } else if !work.leftovers.is_empty() {
            imported
                .notes
                .push(self.objects.bundle(&work.leftovers, &self.kept.with_extension("bundle"))?);
        }
        Ok(imported)
    }

    fn admit(&self, work: &mut Work) -> Result<()> {
        match self.objects.admit(&work.tips()) {
            // What only the reflog names may be a malformed commit that the seat has mended.
            Err(error) if !self.is_retryable(&error) && !work.logs.is_empty() => {
                work.logs.clear();
                self.objects.admit(&work.tips())
            }
            admitted => admitted,
        }
    }

    /// Finds a file that the seat could not write, and that its HEAD has changed all the same.
    fn outside_the_grant(&self, work: &Work) -> Result<Option<Clash>> {
        let (old, new) = (work.first.commit(), work.seat.commit());
        if old == new || self.checkout.can_write_all() {
            return Ok(None);
        }
        let changed = cover::changed_files(&self.checkout.git, old, new)?;
        Ok(changed.into_keys().find(|path| !self.checkout.can_write(path)).map(Clash::NotGranted))
    }

    fn facts(&self, Work { first, seat, .. }: &Work) -> Result<Facts> {
        let (git, mut facts) = (&self.checkout.git, Facts::default());
        let changed: Vec<_> =
            seat.refs.iter().filter(|(name, id)| first.refs.get(*name) != Some(id)).collect();
        if changed.iter().any(|(name, _)| Some(*name) != first.branch().as_ref()) {
            let is_new = |name: &&OsString| {
                super::state::is_well_formed(name) && !first.refs.contains_key(*name)
            };
            let names: Vec<_> = changed
                .iter()
                .map(|(name, _)| *name)
                .filter(is_new)
                .map(|name| short(name))
                .collect();
            let asked: String = changed
                .iter()
                .map(|(_, id)| *id)
                .chain(&names)
                .map(|line| format!("{line}\n"))
                .collect();
            let answers = String::from_utf8(git.fed(
                &["cat-file", "--batch-check=%(objecttype)"],
                asked.as_bytes(),
                None,
            )?)?;
            let mut answers = answers.lines();
            let kinds = changed.iter().zip(answers.by_ref());
            facts.not_commits = kinds
                .filter(|(_, kind)| *kind != "commit")
                .map(|((_, id), _)| (*id).clone())
                .collect();
            facts.taken = names
                .into_iter()
                .zip(answers)
                .filter(|(_, kind)| !kind.ends_with(" missing"))
                .map(|(name, _)| name)
                .collect();
        }
        if seat.branch().is_some_and(|branch| Some(&branch) != first.branch().as_ref()) {
            // Each worktree is a line "worktree PATH", and then lines such as "branch NAME".
            let (listed, mut is_ours) = (git.output(&["worktree", "list", "--porcelain"])?, false);
            for (key, value) in listed.split(|byte| *byte == b'\n').map(|line| split_at(line, b' '))
            {
                is_ours = if key == b"worktree" { path_of(value) == &*git.top } else { is_ours };
                facts
                    .elsewhere
                    .extend((key == b"branch" && !is_ours).then(|| path_of(value).into()));
            }
        }
        Ok(facts)
    }

    /// What the person did meanwhile that the seat's work cannot be laid over. `head` is where that
    /// would leave HEAD. What is already as the seat left it is no obstacle.
    fn meanwhile(
        &self,
        dirs: &GitDirs,
        work: &Work,
        now: &State,
        head: &Head,
    ) -> Result<Option<Clash>> {
        let Work { first, seat, staged, .. } = work;
        let (under_way, branch) = (now.unfinished.under_way(), first.branch().unwrap_or_default());
        let is_moved =
            [first, seat].iter().all(|state| state.refs.get(&branch) != now.refs.get(&branch));
        if under_way != first.unfinished.under_way() && under_way != seat.unfinished.under_way() {
            return Ok(Some(Clash::UnderWay));
        } else if now.head != first.head && now.head != *head {
            return Ok(Some(Clash::Switched));
        } else if is_moved && work.moves_head() {
            return Ok(Some(Clash::Moved));
        } else if staged.is_empty() || read(&dirs.own, "index") == read(self.place, "index") {
            return Ok(None);
        }
        let (git, before) = (&self.checkout.git, self.place.join("index"));
        let theirs = index::differences(
            &git.fed(&index::LIST, b"", Some(&before))?,
            &git.output(&index::LIST)?,
        );
        let overlaps = |(path, [before, after]): &(&PathBuf, &[Staged; 2])| {
            let is_there = |ours: &Staged| !ours.stages.is_empty() && !after.stages.is_empty();
            let above = path.ancestors().skip(1).filter_map(|above| staged.get(above));
            let beneath =
                staged.range((*path).clone()..).take_while(|(ours, _)| ours.starts_with(path));
            let mut nested =
                above.chain(beneath.filter(|(ours, _)| ours != path).map(|(_, ours)| ours));
            before.stages != after.stages
                && (staged.get(*path).is_some_and(|ours| ours.stages != after.stages)
                    || nested.any(is_there))
        };
        Ok(theirs.iter().find(overlaps).map(|(path, _)| Clash::Staged(path.clone())))
    }

    /// Applies all of the work, or else nothing and says why.
    fn apply(
        &self,
        dirs: &GitDirs,
        work: &Work,
        now: &State,
        facts: &Facts,
        lock: &mut IndexLock,
        imported: &mut Imported,
    ) -> Result<Option<Clash>> {
        let (git, Work { first, seat, .. }) = (&self.checkout.git, work);
        let mut landing = Landing::new(first, seat, now, facts, true);
        let landed = |name: &OsString| landing.branch_for(name, &seat.refs, first, now, facts);
        let head = match &seat.head {
            Head::On(name) => landed(name).map(Head::On),
            detached => Some(detached.clone()),
        };
        let Some(head) = head else { return Ok(Some(Clash::NoBranch)) };
        let mut unfinished = seat.unfinished.clone();
        unfinished.set_rebased_branch(
            seat.unfinished.rebased_branch().as_ref().and_then(landed).as_deref(),
        );
        // With the lock of an interrupted attempt still there, the person's git has done nothing.
        if let Some(clash) = self.meanwhile(dirs, work, now, &head)?.filter(|_| !lock.binding) {
            return Ok(Some(clash));
        }

        let [before, after] = [&first.unfinished, &unfinished].map(apply::working_refs);
        let changed =
            before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name));
        landing.changes.extend(changed.map(|name| (name.clone(), after.get(name).cloned())));
        let refs =
            now.refs.clone().into_iter().chain(apply::working_refs(&now.unfinished)).collect();
        let drafted = (!work.staged.is_empty())
            .then(|| lock.draft(git, &work.staged, &work.intended, self.checkout.digits()));
        if let Err(error) =
            drafted.transpose().and_then(|_| apply::move_refs(git, &landing.changes, &refs))
        {
            return if self.is_retryable(&error) {
                Err(error)
            } else {
                Ok(Some(Clash::Failed(format!("{error:#}"))))
            };
        }
        lock.binding = true;
        (|| {
            (head != now.head).then(|| apply::set_head(git, &head)).transpose()?;
            (!work.staged.is_empty()).then(|| lock.install()).transpose()?;
            apply::set_unfinished(&dirs.own, &first.unfinished, &unfinished)?;
            self.finish(dirs, work, now, &landing, true)
        })()
        .context(Unsettled)?;
        lock.binding = false;
        imported.staged = work.staged.clone();
        imported.notes.extend(notes::of_landing(
            git,
            work,
            &landing,
            Some(&head),
            self.checkout.own,
        ));
        Ok(None)
    }

    /// Makes the new refs and stashes of a seat that left the checkout as it found it.
    fn land(
        &self,
        dirs: &GitDirs,
        work: &Work,
        now: &State,
        facts: &Facts,
        imported: &mut Imported,
    ) -> Result<()> {
        let landing = Landing::new(&work.first, &work.seat, now, facts, false);
        apply::move_refs(&self.checkout.git, &landing.changes, &now.refs)?;
        self.finish(
            dirs,
            work,
            now,
            &landing,
            now.head == work.first.head && now.commit() == work.first.commit(),
        )
        .context(Unsettled)?;
        imported.notes.extend(notes::of_landing(
            &self.checkout.git,
            work,
            &landing,
            None,
            self.checkout.own,
        ));
        Ok(())
    }

    /// Leaves the checkout as the person has it, and gives the seat's work names of its own.
    fn set_aside(
        &self,
        dirs: &GitDirs,
        work: &mut Work,
        now: &State,
        facts: &Facts,
        clash: &Clash,
        imported: &mut Imported,
    ) -> Result<()> {
        let (git, digits) = (&self.checkout.git, self.checkout.digits());
        // Of a conflict, the sides are in commits and the rest is in the files.
        let staged =
            work.staged.iter().filter(|(_, staged)| staged.stages.keys().all(|stage| *stage == 0));
        let staged: BTreeMap<_, _> =
            staged.map(|(path, staged)| (path.clone(), staged.clone())).collect();
        if !staged.is_empty() {
            let id = apply::commit_on(
                git,
                work.seat.commit(),
                &staged,
                "What the agent had staged",
                self.place,
                digits,
            )?;
            if !cover::changed_files(git, work.seat.commit(), Some(&id))?.is_empty() {
                work.leftovers.insert("refs/staged".into(), id);
            }
        }
        if !self.checkout.own {
            let way =
                self.objects.bundle(&work.everything(), &self.kept.with_extension("bundle"))?;
            imported.refusal = Some(format!(
                "{clash}, so {} was not moved.\n{way}",
                short(self.checkout.head.as_os_str())
            ));
            return Ok(());
        }
        let staged = work.leftovers.remove(std::ffi::OsStr::new("refs/staged"));
        work.seat.refs.extend(staged.map(|id| (notes::STAGED.into(), id)));
        let landing = Landing::new(&work.first, &work.seat, now, facts, false);
        apply::move_refs(git, &landing.changes, &now.refs)?;
        work.seat.stashes.extend(
            work.first
                .stashes
                .iter()
                .filter(|stash| !work.seat.stashes.contains(stash))
                .cloned()
                .collect::<Vec<_>>(),
        );
        self.finish(dirs, work, now, &landing, false).context(Unsettled)?;
        imported.notes.extend(notes::of_landing(git, work, &landing, None, true));
        imported.refusal = Some(notes::of_clash(git, work, &landing, clash));
        Ok(())
    }

    /// Adds the seat's reflogs and stashes. `has_head` says that the real HEAD is as the seat left it.
    fn finish(
        &self,
        dirs: &GitDirs,
        work: &Work,
        now: &State,
        landing: &Landing,
        has_head: bool,
    ) -> Result<()> {
        let (git, Work { first, seat, logs, .. }) = (&self.checkout.git, work);
        let mut unlogged: BTreeSet<&String> = BTreeSet::new();
        // A second attempt must not add them again.
        let logged = self.place.join("logged");
        for (name, entries) in logs.iter().filter(|_| !logged.exists()) {
            let landed = landing.diverted.get(name).map_or(name, |diverted| &diverted.to);
            let is_in_place =
                landing.changes.contains_key(landed) || now.refs.get(name) == seat.refs.get(name);
            // Git has no command that adds to a log which is not a plain file.
            match (starts(name, "refs/"), dirs.common.join("reftable").exists()) {
                (false, false) if has_head => reflog::splice(&dirs.own, name.as_ref(), entries)?,
                (true, false) if is_in_place => {
                    reflog::splice(&dirs.common, landed.as_ref(), entries)?
                }
                _ => unlogged.extend(entries.iter().flat_map(reflog::Entry::ids)),
            }
        }
        unlogged.retain(|id| ![first.commit(), seat.commit()].contains(&Some(id)));
        let autostashes = seat.unfinished.autostashes().filter(|_| !has_head);
        let unlogged: Vec<String> =
            unlogged.into_iter().cloned().chain(autostashes.map(Into::into)).collect();
        if let Some(tree) = unlogged.first().and_then(|id| git.object(&format!("{id}^{{tree}}"))) {
            let message = "The parents of this commit are all that an agent had checked out";
            apply::record(
                git,
                apply::DROPPED,
                &apply::commit(git, &tree, &unlogged, message)?,
                message,
            )?;
        }
        fs::write(logged, "")?;
        // Those that are at the bottom of both lists, in the same order, stay where they are.
        let mut rest = first.stashes.iter().rev();
        let stay =
            seat.stashes.iter().rev().take_while(|stash| rest.any(|one| one == *stash)).count();
        let (added, staying) = seat.stashes.split_at(seat.stashes.len() - stay);
        let dropped: Vec<_> =
            first.stashes.iter().filter(|stash| !staying.contains(stash)).collect();
        apply::set_stashes(git, &now.stashes, &dropped, &Vec::from_iter(added))
    }
}

/// The paths in the output of a git command that lists them with `-z`.
fn paths(output: &[u8]) -> impl Iterator<Item = &Path> {
    fields(output).map(path_of)
}
