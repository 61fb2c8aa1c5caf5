//! Brings a seat's changes from its copy to the real directory.
//!
//! Each name is compared three ways: as it was, as the seat left it, and as it really is now. What
//! the person changed meanwhile is never overwritten or removed, and neither is a file that is in
//! use. No link is followed on either side.

use super::node::{self, MAX_DEPTH, Node, Stamp, duplicate, name_of, names, open_directory};
use super::repoint;
use anyhow::{Context, Result, anyhow};
use rustix::fs::{
    self, AtFlags, CWD, FileType, Mode, chmodat, fchmod, mkdirat, renameat, unlinkat,
};
use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

/// The files beside an SQLite database that are part of it.
const COMPANIONS: [&[u8]; 3] = [b"-wal", b"-shm", b"-journal"];

pub struct Terms<'a> {
    /// Whether files may be moved where that can be done, and not copied.
    pub may_move: bool,
    /// What a file is called until it is whole. A second attempt removes what the first left.
    pub draft: String,
    /// Whether a real path, which is of this kind in the copy, is held back.
    pub is_held: &'a dyn Fn(&Path, Option<FileType>) -> bool,
    /// What a real file held before the turn, if that is known.
    pub base: &'a dyn Fn(&Path) -> Option<Vec<u8>>,
    /// Where to put the seat's version of a file that is in use.
    pub kept: &'a Path,
    pub pnpm_store: Option<repoint::Way<'a>>,
}

#[derive(Default)]
pub struct Report {
    /// The seat's versions of files that the person changed too.
    pub aside: Vec<PathBuf>,
    /// Files that one changed and the other removed.
    pub contested: Vec<PathBuf>,
    pub in_use: Vec<PathBuf>,
    /// What the seat changed in its copy and may not change in the real directory.
    pub dropped: Vec<PathBuf>,
    /// The files of the copy that are now the real ones as well.
    pub linked: Vec<PathBuf>,
}

struct Carrier<'a> {
    copy: &'a Path,
    real: &'a Path,
    terms: &'a Terms<'a>,
    /// The real files that were found untouched. Replacing one name changes the time of the others.
    untouched: BTreeSet<u64>,
    /// The stand-ins for git directories, which stay behind even if the seat has moved them.
    stand_ins: Vec<Stamp>,
    report: Report,
    /// The first error that trying again could mend.
    failure: Option<anyhow::Error>,
    /// The copy's directories in which nothing has changed, by their inodes.
    unchanged: &'a HashSet<u64>,
}

/// One name, in a directory of the copy and in the real one. The seat may have removed the first.
#[derive(Clone, Copy)]
struct Place<'a> {
    copy: Option<&'a OwnedFd>,
    real: &'a OwnedFd,
    name: &'a OsStr,
    path: &'a Path,
    depth: usize,
    /// Whether the real directory has this very name. Where letter case is ignored, another
    /// spelling must not be taken for it.
    listed: bool,
    /// Whether it is part of a database that the person has open, or has changed.
    busy: bool,
}

pub fn bring_back(first: &Node, copy: &Path, real: &Path, terms: &Terms) -> Result<Report> {
    let parent = |path: &Path| open_directory(CWD, path.parent().unwrap_or(path));
    let (from, name) = (parent(copy)?, real.file_name().unwrap_or_default());
    // If the whole copy has gone, it was not the seat that removed it.
    Stamp::at(&from, name)?.context("the copy has gone")?;
    let (stand_ins, report) = (first.stand_ins(), Report::default());
    let (untouched, unchanged) =
        (BTreeSet::new(), &HashSet::from_iter(survey(&from, name, first).1));
    let mut carrier =
        Carrier { copy, real, terms, untouched, stand_ins, report, failure: None, unchanged };
    let place = Place {
        copy: Some(&from),
        real: &parent(real)?,
        name,
        path: real,
        depth: 0,
        listed: true,
        busy: false,
    };
    carrier.update(place, first)?;
    carrier.failure.map_or(Ok(carrier.report), Err)
}

/// Says whether `name` in the copy is as it `first` was, with all that is in it, and gives the inodes
/// of the largest such directories. Most of a tree is so, and this finds that on every core.
fn survey(parent: &OwnedFd, name: &OsStr, first: &Node) -> (bool, Vec<u64>) {
    let Ok(now) = Stamp::at(parent, name) else { return (false, Vec::new()) };
    let Some(stamp) = now.filter(Stamp::is_dir) else { return (now == first.copy, Vec::new()) };
    let Ok(directory) = open_directory(parent, name) else { return (false, Vec::new()) };
    let children = Vec::from_iter(&first.children);
    let found =
        policy::in_parallel(&children, |(name, node)| survey(&directory, name_of(name), node));
    // A name that was made in the same tick of the clock as the directory would not show in its stamp.
    let count = || first.children.values().filter(|node| node.copy.is_some()).count();
    match now == first.copy
        && found.iter().all(|(is_unchanged, _)| *is_unchanged)
        && (stamp.has_a_set_time() || names(&directory).is_ok_and(|names| names.len() == count()))
    {
        true => (true, vec![stamp.inode()]),
        false => (false, found.into_iter().flat_map(|(_, inodes)| inodes).collect()),
    }
}

impl Carrier<'_> {
    fn update(&mut self, place: Place, first: &Node) -> io::Result<()> {
        let now = place.copy.map(|copy| Stamp::at(copy, place.name)).transpose()?.flatten();
        let now = now.filter(|now| {
            matches!(now.kind(), FileType::Directory | FileType::RegularFile | FileType::Symlink)
        });
        let [is_dir, was_dir] = [now, first.copy].map(|one| one.is_some_and(|one| one.is_dir()));
        let is_stand_in = |now: Stamp| self.stand_ins.iter().any(|one| one.is_the_file_of(&now));
        let is_as_it_was = now == first.copy
            && now.is_none_or(|now| !now.is_dir() || self.unchanged.contains(&now.inode()));
        if is_as_it_was || (place.name == ".git" && now.is_some_and(is_stand_in)) {
            return Ok(());
        }
        if (self.terms.is_held)(place.path, now.map(|now| now.kind())) {
            return Ok(());
        }
        let mut real = Stamp::at(place.real, place.name)?;
        let real_dir = place.listed && real.is_some_and(|real| real.is_dir());
        if was_dir && real_dir {
            self.update_children(place, place.name, first, now.filter(Stamp::is_dir))?;
            if is_dir || first.pinned {
                return Ok(());
            }
        }
        // A directory that the person has moved away is made again, if the seat wrote in it.
        if (!first.writable || first.pinned) && !(was_dir && is_dir && first.holds_writable()) {
            let in_git = place.path.ancestors().skip(1).any(|above| above.ends_with(".git"));
            self.report
                .dropped
                .extend((!(in_git || (was_dir && is_dir))).then(|| place.path.into()));
            return Ok(());
        }

        let is_still = |(real, was): (Stamp, Stamp)| {
            real == was || (real.looks_like(&was) && self.untouched.contains(&was.inode()))
        };
        let untouched = place.listed && real.zip(first.real).is_some_and(is_still);
        self.untouched.extend(real.filter(|_| untouched).map(|real| real.inode()));
        if place.busy || (real.is_some() && is_in_use((place.real, place.name))) {
            return self.keep_apart(place, real, now);
        }
        if was_dir && real_dir {
            // It stays if the person has put something in it.
            real = real.filter(|_| unlinkat(place.real, place.name, AtFlags::REMOVEDIR).is_err());
        } else if untouched && first.copy.is_some() {
            real = None;
            if is_dir || now.is_none() {
                unlinkat(place.real, place.name, AtFlags::empty())?;
            }
        } else if !is_dir && self.has_only_moved(place, now, first)? {
            return Ok(());
        } else if first.copy.is_some() && !was_dir && real.is_none() != now.is_none() {
            self.report.contested.push(place.path.into());
        }
        let Some(now) = now else { return Ok(()) };
        let name = match real {
            None => place.name.to_owned(),
            // Both made the directory, or an earlier attempt made the file.
            Some(_) if is_dir && real_dir => {
                return self.update_children(place, place.name, first, Some(now));
            }
            Some(real) if place.listed && self.reconcile(place, &real, &now, first)? => {
                return Ok(());
            }
            Some(_) => self.set_aside(place),
        };
        match is_dir {
            true if place.depth >= MAX_DEPTH => return Err(ErrorKind::PermissionDenied.into()),
            true => mkdirat(place.real, &name, Mode::RWXU)?,
            false => self.install(place, &name, &now)?,
        }
        // What root brings back belongs to whoever had the file, or has the directory.
        first.real.unwrap_or(Stamp::of(place.real)?).give_owner_to(place.real, &name);
        if is_dir {
            self.update_children(place, &name, first, Some(now))?;
            // The person removed it, and the seat has changed nothing in it.
            let _ = was_dir.then(|| unlinkat(place.real, &name, AtFlags::REMOVEDIR));
        }
        Ok(())
    }

    /// `name` is the real directory's, and `now` describes the copy's if there is one.
    fn update_children(
        &mut self,
        place: Place,
        name: &OsStr,
        first: &Node,
        now: Option<Stamp>,
    ) -> io::Result<()> {
        let copy = place
            .copy
            .zip(now)
            .map(|(parent, now)| unlock(parent, place.name, &now))
            .transpose()?;
        let real = open_directory(place.real, name)?;
        let before = Stamp::of(&real)?;
        let mut mode = before.permissions();
        // It fails for a directory of someone else's, and then only a change inside it will.
        let unlocked = first.writable
            && !mode.contains(Mode::RWXU)
            && fchmod(&real, mode | Mode::RWXU).is_ok();
        let mut listed = BTreeSet::from_iter(names(&real)?);
        if listed.remove(self.terms.draft.as_bytes()) {
            unlinkat(&real, &self.terms.draft, AtFlags::empty())?;
        }
        let made = copy.as_ref().map(names).transpose()?.unwrap_or_default();
        let busy = busy_databases(&real, first, listed.iter().chain(&made))?;
        let new = Node { writable: first.writable, ..Node::default() };
        // What is gone comes first, since a new name may differ from it only in letter case.
        let fresh = made.iter().filter(|name| !first.children.contains_key(*name));
        for (child, first) in first.children.iter().chain(fresh.map(|name| (name, &new))) {
            let (name, path) = (name_of(child), &place.path.join(name_of(child)));
            let (depth, listed) = (place.depth + 1, listed.contains(child));
            // One path that resists must not hold up the rest.
            match self.update(
                Place {
                    copy: copy.as_ref(),
                    real: &real,
                    name,
                    path,
                    depth,
                    listed,
                    busy: busy.contains(child),
                },
                first,
            ) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.report.dropped.push(path.clone())
                }
                Err(error) => _ = self.failure.get_or_insert(anyhow!("{path:?}: {error}")),
                Ok(()) => {}
            }
        }
        let wanted = now.map(|now| now.permissions());
        let is_new = first.real.is_none_or(|was| !was.is_the_file_of(&before));
        if first.holds_writable()
            && (is_new || (first.writable && wanted != first.copy.map(|was| was.permissions())))
        {
            mode = wanted.unwrap_or(mode);
        }
        if unlocked || mode != before.permissions() {
            fchmod(&real, mode)?;
        }
        Ok(())
    }

    fn set_aside(&mut self, place: Place) -> OsString {
        let stem = &place.name.as_encoded_bytes()[..place.name.len().min(200)];
        let name = Path::new(name_of(stem))
            .with_added_extension(format!("from-seat-{}", &sandbox::random_token()[..6]));
        self.report.aside.push(place.path.with_file_name(&name));
        name.into()
    }

    /// Whether the seat only gave the file another name, or moved it and moved it back.
    fn has_only_moved(&self, place: Place, now: Option<Stamp>, first: &Node) -> io::Result<bool> {
        let (Some(copy), Some(now)) = (place.copy, now) else { return Ok(false) };
        if !first.copy.is_some_and(|was| now.looks_like(&was)) {
            return Ok(false);
        }
        // An edit can keep a file's size and time, so only its contents can tell.
        let text = node::small_text((copy, place.name), &now)?;
        Ok(now.kind() == FileType::Symlink
            || (text.is_some() && text == (self.terms.base)(place.path)))
    }

    /// For a file that both have changed: merges the two if they differ, and says whether that is done.
    fn reconcile(&self, place: Place, real: &Stamp, now: &Stamp, first: &Node) -> io::Result<bool> {
        let (theirs, seats) =
            ((place.real, place.name), (place.copy.ok_or(ErrorKind::NotFound)?, place.name));
        if is_the_same(theirs, real, seats, now)? {
            return Ok(true);
        } else if !now.permissions().contains(Mode::RUSR) {
            return Ok(false);
        }
        let texts = node::small_text(theirs, real)?.zip(node::small_text(seats, now)?);
        let base = || (self.terms.base)(place.path).filter(|_| first.real.is_some());
        let merged =
            texts.and_then(|(theirs, seats)| diffy::merge_bytes(&base()?, &theirs, &seats).ok());
        let Some(merged) = merged else { return Ok(false) };
        let mode = if first.copy.is_some_and(|was| was.permissions() == now.permissions()) {
            real
        } else {
            now
        };
        self.replace(place.real, place.name, |draft| {
            node::write_new(draft, &merged, mode.permissions())
        })?;
        real.give_owner_to(place.real, place.name);
        Ok(true)
    }

    /// Leaves a real file that is in use as it is, and keeps the seat's version elsewhere.
    fn keep_apart(
        &mut self,
        place: Place,
        real: Option<Stamp>,
        now: Option<Stamp>,
    ) -> io::Result<()> {
        let is_companion =
            COMPANIONS.iter().any(|end| place.name.as_encoded_bytes().ends_with(end));
        if let Some((copy, now)) = place.copy.zip(now.filter(|now| !now.is_dir())) {
            if real.map_or(Ok(false), |real| {
                is_the_same((place.real, place.name), &real, (copy, place.name), &now)
            })? {
                return Ok(());
            }
            let directory = self
                .terms
                .kept
                .join(place.path.strip_prefix(self.real).unwrap_or(place.path))
                .with_file_name("");
            policy::private_directory(&directory).map_err(io::Error::other)?;
            duplicate(
                (copy, place.name),
                (&open_directory(CWD, directory.components().as_path())?, place.name),
                &now,
            )?;
        }
        self.report.in_use.extend((!is_companion).then(|| place.path.into()));
        Ok(())
    }

    /// Puts the seat's file or link at `name` in one step.
    fn install(&mut self, place: Place, name: &OsStr, now: &Stamp) -> io::Result<()> {
        let copy = place.copy.ok_or(ErrorKind::NotFound)?;
        if now.kind() == FileType::RegularFile && !now.permissions().contains(Mode::RUSR) {
            chmodat(copy, place.name, now.permissions() | Mode::RUSR, AtFlags::empty())?;
        }
        let (seats, inside) =
            ((copy, place.name), place.path.strip_prefix(self.real).unwrap_or(place.path));
        let mut is_linked = false;
        self.replace(place.real, name, |draft| {
            // A file with another name, as in the package cache, must not bring that link along.
            let is_alone = || {
                fs::statat(copy, place.name, AtFlags::SYMLINK_NOFOLLOW)
                    .is_ok_and(|found| found.st_nlink == 1)
            };
            let may_move = self.terms.may_move && now.permissions().contains(Mode::RUSR);
            match repoint::copy(
                seats,
                now,
                &self.copy.join(inside),
                draft,
                (self.copy, self.real),
                self.terms.pnpm_store,
            )? {
                true => Ok(()),
                // It is linked and not renamed, so that a second attempt still finds it in the copy.
                false
                    if may_move
                        && is_alone()
                        && fs::linkat(copy, place.name, draft.0, draft.1, AtFlags::empty())
                            .is_ok() =>
                {
                    is_linked = true;
                    Ok(())
                }
                false => duplicate(seats, draft, now),
            }
        })?;
        self.report.linked.extend(is_linked.then(|| self.copy.join(inside)));
        Ok(())
    }

    /// Has `make` fill a draft, which then becomes `name`.
    fn replace(
        &self,
        directory: &OwnedFd,
        name: &OsStr,
        make: impl FnOnce(node::At) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = OsStr::new(&self.terms.draft);
        let placed = make((directory, draft))
            .and_then(|()| Ok(renameat(directory, draft, directory, name)?));
        placed.inspect_err(|_| _ = unlinkat(directory, draft, AtFlags::empty()))
    }
}

fn is_the_same(first: node::At, one: &Stamp, second: node::At, other: &Stamp) -> io::Result<bool> {
    Ok(one.permissions() == other.permissions() && node::is_alike(first, one, second, other)?)
}

fn is_in_use(at: node::At) -> bool {
    let is_file = Stamp::at(at.0, at.1)
        .is_ok_and(|found| found.is_some_and(|it| it.kind() == FileType::RegularFile));
    is_file && node::open_file(at).is_ok_and(|file| sandbox::is_in_use(file.as_fd()))
}

/// The names in the directory `real` of each database that the person has open or has changed. Its
/// files only make sense together, so none of the seat's may be mixed with them.
fn busy_databases<'a>(
    real: &OwnedFd,
    first: &'a Node,
    names: impl Iterator<Item = &'a Vec<u8>>,
) -> io::Result<BTreeSet<Vec<u8>>> {
    let names = names.chain(first.children.keys());
    let stems: BTreeSet<_> = names
        .filter_map(|name| COMPANIONS.iter().find_map(|end| name.strip_suffix(*end)))
        .collect();
    let mut busy = BTreeSet::new();
    for stem in stems.into_iter().filter(|stem| !stem.is_empty()) {
        let family: Vec<_> =
            COMPANIONS.iter().map(|end| [stem, end].concat()).chain([stem.into()]).collect();
        let stamps = family
            .iter()
            .map(|name| Stamp::at(real, name_of(name)))
            .collect::<io::Result<Vec<_>>>()?;
        let was = |name| first.children.get(name).and_then(|node| node.real);
        let is_a_directory = stamps.iter().flatten().any(Stamp::is_dir);
        let mut members = family.iter().zip(stamps);
        if !is_a_directory
            && members.any(|(name, now)| now != was(name) || is_in_use((real, name_of(name))))
        {
            busy.extend(family);
        }
    }
    Ok(busy)
}

/// Opens a directory of the copy, whatever mode the seat left it in.
fn unlock(parent: &OwnedFd, name: &OsStr, now: &Stamp) -> io::Result<OwnedFd> {
    if !now.permissions().contains(Mode::RWXU) {
        chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    }
    open_directory(parent, name)
}
