//! Readies an execute seat's files: what is protected in them, and its private git directory.

use crate::held::Guard;
use crate::hooks::Hooks;
use crate::inert::{Inert, Survey};
use crate::project::Project;
use crate::settings::Inherited;
use crate::{Git, Journal, before, disarm, filters, private, state, undo};
use anyhow::{Context, Result};
use policy::{Additions, Found, GitDirs, Granted, OsText, Places, enclosing_checkout};
use sandbox::Access;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// An execute turn, as far as its files are concerned.
pub struct Workplace<'a> {
    pub places: &'a Places,
    pub project: &'a Project,
    pub dir: &'a Path,
    pub trees: &'a [Granted],
    /// Whether it is a person's own run, and not a task in a worktree of its own.
    pub own: bool,
    /// Whether it is only planned, for a reviewer to read.
    pub review: bool,
    pub filter_url: &'a str,
    /// Paths in the worktree that only take a mount, and that git must pass over.
    pub mounted: &'a [PathBuf],
    /// The hosts that the seat has a token for.
    pub by_token: &'a [String],
    /// What `undo` is to call the run.
    pub name: &'a str,
}

#[derive(Default)]
pub struct Prepared {
    /// The top of the checkout that has a private git directory.
    pub top: Option<PathBuf>,
    /// The sandbox that runs git's filters.
    pub filters: Option<policy::PolicyBuilder>,
    pub hooks: Hooks,
    pub notes: Vec<String>,
}

impl Workplace<'_> {
    /// Protects what the person's tools run in the writable trees, and gives the seat a git of its own.
    pub fn prepare(&self, policy: &mut Additions, journal: &mut Journal) -> Result<Prepared> {
        let writable: Vec<_> =
            self.trees.iter().filter(|tree| tree.access == Access::Write).collect();
        let around = writable.iter().filter_map(|tree| Some(enclosing_checkout(&tree.path)?.0));
        let within = writable
            .iter()
            .flat_map(|tree| tree.found.of(Found::Repository))
            .filter_map(|dot_git| dot_git.parent());
        let checkouts: BTreeSet<_> =
            around.chain(within.filter(|top| GitDirs::of(top).is_some())).collect();
        journal.refuse_if_planted(&checkouts)?;
        journal.entry.trees = writable.iter().map(|tree| disarm::Tree::new(tree, policy)).collect();

        let paths: Vec<_> = writable.iter().map(|tree| tree.path.clone()).collect();
        let git = checkouts.first().map(|top| {
            Git::new(self.project, top, &paths).with_context(|| {
                format!("{top:?} is a repository, and only git can say which of its files are hooks that a seat must not change")
            })
        });
        let git = git.transpose()?;
        let ours = enclosing_checkout(self.dir)
            .filter(|(top, _)| checkouts.contains(top) && !self.places.holds_home(top));
        let ours = git.as_ref().zip(ours).map(|(git, (top, dirs))| (git.at(top), dirs));
        // Git works on these while the rest is prepared.
        let asking = ours.as_ref().map(|(git, _)| state::Asking::start(git)).transpose()?;
        let status = ours
            .as_ref()
            .filter(|_| self.own && !self.review)
            .map(|(git, _)| undo::Listing::start(git))
            .transpose()?;

        let (mut prepared, mut obeyed, mut found) = (Prepared::default(), Vec::new(), None);
        for git in git.iter().flat_map(|git| checkouts.iter().map(|top| git.at(top))) {
            let is_ours = ours.as_ref().is_some_and(|(ours, _)| ours.top == git.top);
            let survey = match Survey::take(&git) {
                Err(_) if !is_ours => {
                    prepared.notes.push(freeze_whole(&git.top, &paths, policy)?);
                    continue;
                }
                survey => survey?,
            };
            let Inert { obeyed: more, missing, filter_scripts } =
                survey.make_inert(self.places, &git.top, policy)?;
            missing.iter().try_for_each(|path| journal.hold_place(path))?;
            obeyed.extend(more);
            let is_tracked =
                || self.dir == &*git.top || survey.tracks_anything_in(&git.top, self.dir);
            found = found.or((is_ours && is_tracked()).then_some((survey, filter_scripts)));
        }
        let guard = self.guard(&writable, obeyed, policy, journal)?;

        let mut inherited = None;
        if let (Some((git, dirs)), Some(asking), Some((survey, scripts))) = (ours, asking, found) {
            let (checkouts, hooks) =
                ([&*git.top, &self.project.root], journal.directory()?.join("git/hooks"));
            prepared.hooks = Hooks::copy(self.places, &survey, &dirs, &checkouts, &hooks)?;
            if !self.own {
                prepared.hooks.fit_to_a_task(&git.top, &self.project.checkout, policy);
            }
            let inherited = inherited.insert(Inherited::from(
                &survey,
                Some(&prepared.hooks.text),
                self.by_token,
            ));
            let protected = guard.protected().filter(|_| policy.layout.tier.has_mounts()).collect();
            let (state, filter_url) = (asking.finish(&git, &dirs)?, self.filter_url);
            let origin = private::Origin {
                git,
                dirs: &dirs,
                survey: &survey,
                state,
                own: self.own,
                protected,
                mounted: self.mounted,
                filter_url,
                inherited,
                hooks: &prepared.hooks,
            };
            let checkout = private::create(self.places, origin, &journal.directory()?, policy)?;
            prepared.filters = filters::sandbox(&survey, &checkout, &dirs, &scripts, policy)?;
            prepared.top = Some(checkout.git.top.0.clone());
            journal.entry.before = status
                .map(|status| {
                    before::Before::save(self.project, &checkout, &survey, status, self.name)
                })
                .transpose()?;
            journal.entry.checkout = Some(checkout);
        }
        if !policy.layout.tier.has_mounts() {
            guard.freeze_beside(prepared.top.as_deref().unwrap_or(self.dir), policy)?;
        }
        let inherited = inherited.unwrap_or_else(|| self.settings_outside_a_repository(&paths));
        inherited.show_global(policy);
        let secret = [&inherited.left_out[..], &prepared.hooks.left_out].concat();
        prepared.notes.extend((!secret.is_empty()).then(|| {
            format!("Left out of your git set-up, as secret: {}", policy::text::listed(secret))
        }));
        journal.entry.guard = Some(guard);
        journal.save().map(|()| prepared)
    }

    /// With no git, or with settings that it cannot read, the seat gets a made-up identity.
    fn settings_outside_a_repository(&self, writable: &[PathBuf]) -> Inherited {
        let git = Git::new(self.project, "/".as_ref(), writable);
        let survey = git.and_then(|git| Survey::of_settings(&git)).unwrap_or_default();
        Inherited::from(&survey, None, self.by_token)
    }

    /// A task's own worktree is reviewed as a whole, so nothing is held back there.
    fn guard(
        &self,
        writable: &[&Granted],
        obeyed: Vec<PathBuf>,
        policy: &mut Additions,
        journal: &mut Journal,
    ) -> Result<Guard> {
        let guarded: Vec<_> = writable
            .iter()
            .copied()
            .filter(|tree| self.own || !tree.path.starts_with(self.dir))
            .collect();
        let granted = guarded
            .iter()
            .filter(|tree| tree.is_named)
            .map(|tree| OsText(tree.path.clone()))
            .collect();
        let mut stand_ins = || {
            let place = (!self.review)
                .then(|| journal.directory().map(|place| place.join("stand-ins")))
                .transpose()?;
            place.map(|place| policy::private_directory(&place).map(|()| place)).transpose()
        };
        Guard::new(self.project, &guarded, obeyed, granted, policy, &mut stand_ins)
    }
}

/// For a checkout whose settings git cannot read, so that it is not known what git would run there.
fn freeze_whole(top: &Path, writable: &[PathBuf], policy: &mut Additions) -> Result<String> {
    for path in
        writable.iter().map(PathBuf::as_path).filter(|tree| tree.starts_with(top)).chain([top])
    {
        policy.freeze(sandbox::resolve(path)?, "a repository that git cannot read");
    }
    let top = policy::shell_word(top);
    Ok(format!(
        "{top} is read-only in the seat, because git cannot read its settings. To see why: git -C {top} status"
    ))
}
