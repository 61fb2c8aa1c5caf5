//! Brings a seat's changes from its copy to the real directory.
//!
//! Each name is compared three ways: as it was, as the seat left it, and as it really is now. What
//! the person changed meanwhile is never overwritten or removed. No link is followed on either side.

use super::node::{MAX_DEPTH, Node, Stamp, duplicate, name_of, names, open_directory};
use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, FileType, Mode, chmodat, fchmod, mkdirat, renameat, unlinkat};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Report {
    /// The seat's versions of files that the person changed too.
    pub aside: Vec<PathBuf>,
    /// What the seat changed in its copy and may not change in the real directory.
    pub dropped: Vec<PathBuf>,
    may_move: bool,
}

/// One name, in a directory of the copy and in the real one. The seat may have removed the first.
#[derive(Clone, Copy)]
struct Place<'a> {
    copy: Option<&'a OwnedFd>,
    real: &'a OwnedFd,
    name: &'a OsStr,
    path: &'a Path,
    depth: usize,
}

/// With `may_move`, files are moved where that can be done, and not copied.
pub fn bring_back(first: &Node, copy: &Path, real: &Path, may_move: bool) -> Result<Report> {
    let mut report = Report { may_move, ..Report::default() };
    let parent = |path: &Path| open_directory(CWD, path.parent().unwrap_or(path));
    let (copy, name) = (parent(copy)?, real.file_name().unwrap_or_default());
    let place = Place { copy: Some(&copy), real: &parent(real)?, name, path: real, depth: 0 };
    // If the whole copy has gone, it was not the seat that removed it.
    Stamp::at(&copy, name)?.context("the copy has gone")?;
    report.update(place, first, true)?;
    Ok(report)
}

impl Report {
    /// `listed` is whether the real directory has this very name. Where letter case is ignored,
    /// another spelling must not be taken for it.
    fn update(&mut self, place: Place, first: &Node, listed: bool) -> Result<()> {
        let now = place.copy.map(|copy| Stamp::at(copy, place.name)).transpose()?.flatten();
        let now = now.filter(|now| {
            matches!(now.kind(), FileType::Directory | FileType::RegularFile | FileType::Symlink)
        });
        let (is_dir, was_dir) =
            (now.is_some_and(|it| it.is_dir()), first.copy.is_some_and(|it| it.is_dir()));
        if now == first.copy && !is_dir {
            return Ok(());
        }
        let mut real = Stamp::at(place.real, place.name)?;
        let real_dir = listed && real.is_some_and(|real| real.is_dir());
        if was_dir && real_dir {
            self.update_children(place, place.name, first, now.filter(Stamp::is_dir))?;
        }
        if !first.writable || first.pinned {
            // A stand-in has no counterpart, and the seat's git rewrites its own.
            let of_git = place.path.iter().any(|name| name == ".git");
            self.dropped.extend((!(of_git || (was_dir && is_dir))).then(|| place.path.into()));
            return Ok(());
        } else if was_dir && real_dir && is_dir {
            return Ok(());
        }

        let untouched = |real: &Stamp| first.real.is_some_and(|was| real.is_still(&was));
        if was_dir && real_dir {
            // It stays if the person has put something in it.
            real = real.filter(|_| unlinkat(place.real, place.name, AtFlags::REMOVEDIR).is_err());
        } else if listed
            && first.copy.is_some()
            && real.take_if(|real| untouched(real)).is_some()
            && (is_dir || now.is_none())
        {
            unlinkat(place.real, place.name, AtFlags::empty())
                .with_context(|| format!("{:?}", place.path))?;
        }
        let Some(now) = now else { return Ok(()) };
        let name = match real {
            None => place.name.to_owned(),
            // Both made the directory, or an earlier attempt made the file.
            Some(_) if is_dir && real_dir => {
                return self.update_children(place, place.name, first, Some(now));
            }
            Some(real) if listed && real.resembles(&now) => return Ok(()),
            Some(_) => self.set_aside(place),
        };
        match is_dir {
            true if place.depth >= MAX_DEPTH => self.dropped.push(place.path.into()),
            true => {
                mkdirat(place.real, &name, Mode::RWXU)
                    .with_context(|| format!("{:?}", place.path))?;
                self.update_children(place, &name, first, Some(now))?;
                // The person removed it, and the seat has changed nothing in it.
                let _ = was_dir.then(|| unlinkat(place.real, &name, AtFlags::REMOVEDIR));
            }
            false => {
                self.install(place, &name, &now).with_context(|| format!("{:?}", place.path))?
            }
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
    ) -> Result<()> {
        let copy = place
            .copy
            .zip(now)
            .map(|(parent, now)| unlock(parent, place.name, &now))
            .transpose()?;
        let before =
            Stamp::at(place.real, name)?.with_context(|| format!("{:?} has gone", place.path))?;
        let real = open_directory(place.real, name).with_context(|| format!("{:?}", place.path))?;
        let mut mode = before.permissions();
        // It fails for a directory of someone else's, and then only a change inside it will.
        let unlocked = first.writable
            && !mode.contains(Mode::RWXU)
            && fchmod(&real, mode | Mode::RWXU).is_ok();
        let listed = BTreeSet::from_iter(names(&real)?);
        let made = copy.as_ref().map(names).transpose()?.unwrap_or_default();
        let new = Node { writable: first.writable, ..Node::default() };
        // What is gone comes first, since a new name may differ from it only in letter case.
        let fresh = made.iter().filter(|name| !first.children.contains_key(*name));
        for (child, first) in first.children.iter().chain(fresh.map(|name| (name, &new))) {
            let (name, path) = (name_of(child), &place.path.join(name_of(child)));
            let place =
                Place { copy: copy.as_ref(), real: &real, name, path, depth: place.depth + 1 };
            self.update(place, first, listed.contains(child))?;
        }
        let wanted = now.map(|now| now.permissions()).filter(|_| first.writable);
        if !first.real.is_some_and(|was| was.is_the_file_of(&before))
            || wanted != first.copy.map(|was| was.permissions())
        {
            mode = wanted.unwrap_or(mode);
        }
        if unlocked || mode != before.permissions() {
            fchmod(&real, mode).with_context(|| format!("{:?}", place.path))?;
        }
        Ok(())
    }

    fn set_aside(&mut self, place: Place) -> OsString {
        let stem = &place.name.as_encoded_bytes()[..place.name.len().min(200)];
        let name = Path::new(name_of(stem))
            .with_added_extension(format!("from-seat-{}", &sandbox::random_token()[..6]));
        self.aside.push(place.path.with_file_name(&name));
        name.into()
    }

    /// Puts the seat's file or link at `name` in one step.
    fn install(&self, place: Place, name: &OsStr, now: &Stamp) -> io::Result<()> {
        let copy = place.copy.ok_or(io::ErrorKind::NotFound)?;
        if self.may_move && renameat(copy, place.name, place.real, name).is_ok() {
            return Ok(());
        } else if now.kind() == FileType::RegularFile && !now.permissions().contains(Mode::RUSR) {
            chmodat(copy, place.name, Mode::RUSR, AtFlags::empty())?;
        }
        let draft = OsStr::new(".seatbox-draft");
        // One is there only after an attempt that was cut short.
        let _ = unlinkat(place.real, draft, AtFlags::empty());
        duplicate((copy, place.name), (place.real, draft), now)?;
        Ok(renameat(place.real, draft, place.real, name)?)
    }
}

/// Opens a directory of the copy, whatever mode the seat left it in.
fn unlock(parent: &OwnedFd, name: &OsStr, now: &Stamp) -> io::Result<OwnedFd> {
    if !now.permissions().contains(Mode::RWXU) {
        chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    }
    open_directory(parent, name)
}
