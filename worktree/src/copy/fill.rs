//! Builds on disk what mounts would have shown.

use super::idle::Earlier;
use super::node::{MAX_DEPTH, Node, Stamp, duplicate, name_of, names, open_directory};
use super::progress::Progress;
use super::repoint::Way;
use anyhow::{Context, Result, ensure};
use policy::{OsText, in_parallel};
use rustix::fs::{AtFlags, CWD, FileType, Mode, chmodat, fchmod, futimens, mkdirat};
use sandbox::scratch::remove_tree;
use sandbox::{Access, Entry, Plan, Source};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

pub struct Filler<'a> {
    plan: &'a Plan,
    real: &'a Path,
    copy: &'a Path,
    /// Where absolute paths into `real` are to lead.
    leads_to: &'a Path,
    pnpm_store: Option<Way<'a>>,
    /// When the filling of a kept copy began.
    last_began: Duration,
    progress: Progress,
}

/// One name that is to be added.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a Path,
    /// The entry that decides it.
    entry: Option<&'a Entry>,
    /// Its parent, and that one's copy.
    from: Option<&'a OwnedFd>,
    to: &'a OwnedFd,
    /// Whether the copy may have something of that name already.
    is_used: bool,
    /// What the copy had there when it was last filled.
    earlier: Option<&'a Node>,
}

/// Makes `copy` hold the plan's view of `real`. If it is an `earlier` one, only what differs is written.
pub fn fill(
    plan: &Plan,
    real: &Path,
    copy: &Path,
    pnpm_store: Option<Way>,
    earlier: Option<&Earlier>,
) -> Result<Node> {
    let last_began = earlier.map(|it| it.began).unwrap_or_default();
    Filler { last_began, pnpm_store, ..Filler::new(plan, real, copy, copy) }
        .add_from_the_top(real, earlier.map(|it| &it.first))
}

impl<'a> Filler<'a> {
    pub fn new(plan: &'a Plan, real: &'a Path, copy: &'a Path, leads_to: &'a Path) -> Self {
        Self {
            plan,
            real,
            copy,
            leads_to,
            pnpm_store: None,
            last_began: Duration::ZERO,
            progress: Progress::new(),
        }
    }

    /// Adds these `paths`, which are from the top and are not in the copy yet.
    pub fn add_each(&self, paths: &[OsText]) -> Result<()> {
        let add = |path: &OsText| self.add_from_the_top(&self.real.join(&**path), None).map(drop);
        in_parallel(paths, add).into_iter().collect()
    }

    fn add_from_the_top(&self, path: &Path, earlier: Option<&Node>) -> Result<Node> {
        let parent = |path: &Path| open_directory(CWD, path.parent().unwrap_or(path));
        let copy = self.copy.join(path.strip_prefix(self.real)?);
        fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
        let (entry, from, to) = (self.plan.entry_over(path), parent(path)?, parent(&copy)?);
        self.add(Place {
            path,
            entry,
            from: Some(&from),
            to: &to,
            is_used: earlier.is_some(),
            earlier,
        })
    }

    fn add(&self, place: Place) -> Result<Node> {
        let Place { path, entry, from, to, .. } = place;
        let name = path.file_name().unwrap_or_default();
        let shown = entry.is_some_and(Entry::in_place);
        let found = from.map(|from| Stamp::at(from, name)).transpose();
        let mut node = Node {
            writable: shown && entry.is_some_and(|entry| entry.access == Access::Write),
            pinned: self.plan.pinned.contains(path),
            real: found.with_context(|| format!("{path:?}"))?.flatten(),
            copy: place.is_used.then(|| Stamp::at(to, name)).transpose()?.flatten(),
            ..Node::default()
        };
        let own = entry.filter(|entry| entry.path.as_os_str() == path.as_os_str());
        if shown && own.is_none() && place.earlier.is_some_and(|it| self.is_as_it_was(&node, it)) {
            return Ok(node);
        }
        let inside = path.strip_prefix(self.real)?;
        ensure!(
            inside.iter().count() < MAX_DEPTH,
            "{path:?} lies over {MAX_DEPTH} directories deep"
        );
        let at = || self.copy.join(inside);
        let is_a_directory = match (own.map(|entry| &entry.source), node.real) {
            _ if own.is_some_and(Entry::hides) => false,
            (Some(Source::Text(_) | Source::Link(_)), _) => false,
            (Some(Source::Host(_)), _) if !shown || inside.iter().any(|part| part == ".git") => {
                false
            }
            (_, Some(real)) if shown => {
                real.is_dir() && (path == self.real || !real.is_closed_to_a_seat())
            }
            _ => !shown,
        };
        if let Some(stale) = node.copy.take_if(|it| !(is_a_directory && it.is_dir())) {
            if stale.is_dir() { remove_tree(&at()) } else { fs::remove_file(at()) }?;
        }
        if is_a_directory {
            return self.add_directory(place, node);
        }
        self.progress.count_one();
        let made = match (own.map(|entry| &entry.source), from.zip(node.real)) {
            _ if own.is_some_and(Entry::hides) => Ok(()),
            (_, Some((_, real))) if shown && path != self.real && real.is_closed_to_a_seat() => {
                Ok(())
            }
            (Some(Source::Text(bytes)), _) => fs::write(at(), bytes),
            (Some(Source::Link(target)), _) => symlink(target, at()),
            // Git's own directories are large, and are granted where they are.
            (Some(Source::Host(source)), _)
                if !shown || inside.iter().any(|part| part == ".git") =>
            {
                if source.is_dir() {
                    symlink(source, at())
                } else {
                    fs::copy(source, at()).map(drop)
                }
            }
            (_, Some((from, real))) if shown && !real.is_dir() => match real.kind() {
                FileType::RegularFile | FileType::Symlink => {
                    // What is held back is compared as it is.
                    let is_held = || {
                        real.kind() == FileType::Symlink
                            && policy::project_files::runs_as(inside).is_some_and(|runs| runs.held)
                    };
                    let way = (self.real, self.leads_to);
                    let repointed = if self.real == self.leads_to || is_held() {
                        Ok(false)
                    } else {
                        super::repoint::copy(
                            (from, name),
                            &real,
                            path,
                            (to, name),
                            way,
                            self.pnpm_store,
                        )
                    };
                    repointed.and_then(|done| {
                        if done { Ok(()) } else { duplicate((from, name), (to, name), &real) }
                    })
                }
                _ => Ok(()),
            },
            _ => Ok(()),
        };
        // What the person cannot read, or has just removed, the seat could not have read either.
        let passed_over = [io::ErrorKind::PermissionDenied, io::ErrorKind::NotFound];
        made.or_else(|error| if passed_over.contains(&error.kind()) { Ok(()) } else { Err(error) })
            .with_context(|| format!("{path:?}"))?;
        node.copy = Stamp::at(to, name)?;
        Ok(node)
    }

    /// Whether neither a file nor its plain copy has changed since they were `earlier`.
    fn is_as_it_was(&self, now: &Node, earlier: &Node) -> bool {
        (now.real, now.copy) == (earlier.real, earlier.copy)
            && now.real.zip(now.copy).is_some_and(|(real, copy)| {
                !real.is_dir() && real.is_the_twin_of(&copy) && real.was_settled_at(self.last_began)
            })
    }

    fn add_directory(&self, place: Place, mut node: Node) -> Result<Node> {
        let Place { path, entry, earlier, .. } = place;
        let (name, before) = (path.file_name().unwrap_or_default(), node.copy);
        match before {
            None => mkdirat(place.to, name, Mode::RWXU)?,
            Some(it) if it.permissions().contains(Mode::RWXU) => {}
            Some(_) => chmodat(place.to, name, Mode::RWXU, AtFlags::empty())?,
        }
        let from = place.from.and_then(|from| open_directory(from, name).ok());
        let to = &open_directory(place.to, name)?;
        let listed = from.as_ref().filter(|_| entry.is_some_and(Entry::in_place)).map(names);
        let mut children = listed.transpose()?.unwrap_or_default();
        let planned = Vec::from_iter(self.plan.beneath(path));
        let names_planned =
            planned.iter().filter_map(|it| it.path.strip_prefix(path).ok()?.iter().next());
        children.extend(names_planned.map(|name| name.as_encoded_bytes().to_vec()));
        children.sort_unstable();
        children.dedup();
        let is_untouched = before.is_some_and(|it| it.has_a_set_time())
            && before == earlier.and_then(|it| it.copy);
        let there = match earlier {
            Some(earlier) if is_untouched => earlier
                .children
                .keys()
                .filter(|it| children.binary_search(it).is_err())
                .cloned()
                .collect(),
            _ => before.map(|_| names(to)).transpose()?.unwrap_or_default(),
        };
        for name in there.iter().filter(|name| children.binary_search(name).is_err()) {
            let stale = self.copy.join(path.strip_prefix(self.real)?).join(name_of(name));
            fs::remove_file(&stale).or_else(|_| remove_tree(&stale))?;
        }
        let added = in_parallel(&children, |name| {
            let path = &path.join(name_of(name));
            let entry = (!planned.is_empty()).then(|| self.plan.view.get(path)).flatten().or(entry);
            let (is_used, earlier) =
                (before.is_some(), earlier.and_then(|it| it.children.get(name)));
            Ok((
                name.clone(),
                self.add(Place { path, entry, from: from.as_ref(), to, is_used, earlier })?,
            ))
        });
        node.children = added.into_iter().collect::<Result<_>>()?;
        node.copy = Some(Stamp::of(to)?);
        // A build script can ask to run again when a directory's time changes.
        let differs = |real: &Stamp| {
            node.copy.is_none_or(|it| {
                (it.permissions(), it.modified()) != (real.permissions(), real.modified())
            })
        };
        if let Some(real) = node.real.filter(Stamp::is_dir).filter(differs) {
            fchmod(to, real.permissions()).and_then(|()| futimens(to, &real.times()))?;
            node.copy = Some(Stamp::of(to)?);
        }
        Ok(node)
    }
}
