//! Brings what a seat did in its git directory into the real one.
//!
//! Three states are compared: the repository before the turn, as the seat left it, and as it is
//! now. HEAD, its branch, the index and any unfinished merge are applied together or not at all, and
//! never over something that the person did meanwhile. The whole can be repeated after a crash.

pub mod apply;
mod checks;
mod cover;
mod landing;
mod logs;
mod notes;
mod objects;
mod remotes;
mod work;

pub use notes::Imported;
pub use work::empty_tree;

use crate::held::Guard;
use crate::private::Checkout;
use crate::reflog::MARK;
use crate::signing;
use crate::state::{Asking, Head, State};
use anyhow::{Context, Result};
use apply::IndexLock;
use landing::{Facts, Landing, short};
use notes::Clash;
use objects::Objects;
use policy::{GitDirs, private_directory, shell_word};
use sandbox::scratch::make_plain;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use work::Work;

/// The private git directory's name once the turn is over. On a Mac a process may outlive its turn,
/// and its rules go by path.
const TAKEN: &str = "taken";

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
    // Too deep a directory or too long a name must not hold up the seat's commits.
    let setup = checkout.setup.as_ref().and_then(|before| {
        (before.keep_changes(&private, &kept.with_extension("git-files")))
            .unwrap_or_else(|error| Some(format!("cannot keep the agent's hooks: {error:#}")))
    });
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
        imported => imported.map(|mut imported| {
            imported.notes.extend(setup);
            imported
        }),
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
        let facts = checks::facts(git, &work)?;
        work.keep_only_commits(&facts.not_commits);
        let mut clash =
            checks::unusable(&work, &facts).or(checks::outside_the_grant(self.checkout, &work)?);
        if let Some(guard) = self.guard.filter(|_| *own) {
            let held = cover::hold_back(self.checkout, self.place, guard, &mut work, &mut imported);
            clash = clash.or(held?);
        }

        let mut lock =
            work.changes_the_checkout().then(|| IndexLock::take(&dirs, self.place)).transpose()?;
        let now = Asking::start(git)?.finish(git, &dirs)?;
        let clash = match (clash, &mut lock) {
            (Some(clash), _) => Some(clash),
            (_, Some(Err(file))) => Some(Clash::Locked(file.clone())),
            (_, Some(Ok(lock))) => self.apply(&dirs, &work, &now, &facts, lock, &mut imported)?,
            (_, None) => self.land(&dirs, &work, &now, &facts, &mut imported).map(|()| None)?,
        };
        if let Some(clash) = clash {
            lock.iter_mut().flatten().try_for_each(IndexLock::release)?;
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
        if let Some(clash) =
            checks::meanwhile(self.checkout, self.place, dirs, work, now, &head, lock.is_resumed())?
        {
            return Ok(Some(clash));
        }

        let resumed = lock.is_resumed();
        let [before, after] = [&first.unfinished, &unfinished].map(apply::working_refs);
        let changed =
            before.keys().chain(after.keys()).filter(|name| before.get(*name) != after.get(*name));
        landing.changes.extend(changed.map(|name| (name.clone(), after.get(name).cloned())));
        let refs =
            now.refs.clone().into_iter().chain(apply::working_refs(&now.unfinished)).collect();
        let drafted = (!work.staged.is_empty())
            .then(|| lock.draft(git, &work.staged, &work.intended, self.checkout.digits()));
        let moved = drafted.transpose().and_then(|_| {
            lock.bind()?;
            apply::move_refs(git, &landing.changes, &refs, MARK)
        });
        if let Err(error) = moved {
            return if self.is_retryable(&error) {
                (!resumed).then(|| lock.release()).transpose()?;
                Err(error)
            } else {
                Ok(Some(Clash::Failed(format!("{error:#}"))))
            };
        }
        (|| {
            (head != now.head).then(|| apply::set_head(git, &head, MARK)).transpose()?;
            (!work.staged.is_empty()).then(|| lock.install()).transpose()?;
            apply::set_unfinished(&dirs.own, &first.unfinished, &unfinished)?;
            lock.release()?;
            logs::add(&self.checkout.git, self.place, dirs, work, now, &landing, true)
        })()
        .context(Unsettled)?;
        (imported.staged, imported.moved_head) = (work.staged.clone(), work.moves_head());
        self.finish(work, &landing, imported);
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
        apply::move_refs(&self.checkout.git, &landing.changes, &now.refs, MARK)?;
        logs::add(
            &self.checkout.git,
            self.place,
            dirs,
            work,
            now,
            &landing,
            now.head == work.first.head && now.commit() == work.first.commit(),
        )
        .context(Unsettled)?;
        self.finish(work, &landing, imported);
        imported.notes.extend(notes::of_landing(
            &self.checkout.git,
            work,
            &landing,
            None,
            self.checkout.own,
        ));
        Ok(())
    }

    /// Sets the upstreams of the branches that have landed, and finds their unsigned commits.
    fn finish(&self, work: &Work, landing: &Landing, imported: &mut Imported) {
        let Checkout { git, signs, own, .. } = self.checkout;
        remotes::set_upstreams(git, &work.upstreams, &work.first, landing);
        let known = Vec::from_iter(work.first.refs.values().chain(work.first.commit()).cloned());
        // Notes and the like are set aside as branches too.
        let is_no_branch = |to: &std::ffi::OsString| {
            landing.diverted.iter().any(|(name, it)| {
                it.to == *to
                    && landing::starts(name, "refs/")
                    && !landing::starts(name, "refs/heads/")
            })
        };
        let moved = landing.changes.iter().filter(|(name, _)| landing::starts(name, "refs/heads/"));
        let moved = moved.take(remotes::MAX_BRANCHES).filter(|(name, _)| !is_no_branch(name));
        let moved = moved.filter_map(|(name, id)| Some((short(name), id.as_ref()?)));
        let detached = work
            .seat
            .commit()
            .filter(|_| work.seat.branch().is_none())
            .map(|id| ("HEAD".into(), id));
        let unsigned = moved.chain(detached).filter(|_| *signs && *own);
        let unsigned =
            unsigned.filter_map(|(branch, tip)| signing::unsigned(git, &branch, tip, &known));
        imported.unsigned = Vec::from_iter(unsigned.take(3)).join(". ");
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
        apply::move_refs(git, &landing.changes, &now.refs, MARK)?;
        work.seat.stashes.extend(
            work.first
                .stashes
                .iter()
                .filter(|stash| !work.seat.stashes.contains(stash))
                .cloned()
                .collect::<Vec<_>>(),
        );
        logs::add(&self.checkout.git, self.place, dirs, work, now, &landing, false)
            .context(Unsettled)?;
        self.finish(work, &landing, imported);
        imported.notes.extend(notes::of_landing(git, work, &landing, None, true));
        if let Some(tip) = work.switched_to() {
            let changed = cover::changed_files(git, work.first.commit(), Some(tip))?.into_iter();
            let is_held =
                |path: &Path| self.guard.is_some_and(|guard| guard.holds(&git.top.join(path)));
            let changed =
                changed.filter(|(path, _)| self.checkout.can_write(path) && !is_held(path));
            apply::undo_switch(
                git,
                tip,
                &changed.map(|(path, [_, blob])| (path, blob.is_some())).collect(),
                self.place,
            )?;
        }
        imported.refusal = Some(notes::of_clash(git, work, &landing, clash));
        Ok(())
    }
}
