//! Brings a seat's changes from its copy to the real directory.
//!
//! Each name is compared three ways: as it was, as the seat left it, and as it really is now. What
//! the person changed meanwhile is never overwritten or removed. No link is followed on either side.

use super::node::{MAX_DEPTH, Node, Stamp, duplicate, name_of, names, open_directory};
use anyhow::{Context, Result, anyhow};
use rustix::fs::{
    self, AtFlags, CWD, FileType, Mode, chmodat, fchmod, mkdirat, renameat, unlinkat,
};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Report {
    /// The seat's versions of files that the person changed too.
    pub aside: Vec<PathBuf>,
    /// Files that one changed and the other removed.
    pub contested: Vec<PathBuf>,
    /// What the seat changed in its copy and may not change in the real directory.
    pub dropped: Vec<PathBuf>,
}

struct Carrier<'a> {
    copy: &'a Path,
    real: &'a Path,
    may_move: bool,
    /// The stand-ins for git directories, which stay behind even if the seat has moved them.
    stand_ins: Vec<Stamp>,
    report: Report,
    /// The first error that trying again could mend.
    failure: Option<anyhow::Error>,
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
}

/// With `may_move`, files are moved where that can be done, and not copied.
pub fn bring_back(first: &Node, copy: &Path, real: &Path, may_move: bool) -> Result<Report> {
    let parent = |path: &Path| open_directory(CWD, path.parent().unwrap_or(path));
    let (from, name) = (parent(copy)?, real.file_name().unwrap_or_default());
    // If the whole copy has gone, it was not the seat that removed it.
    Stamp::at(&from, name)?.context("the copy has gone")?;
    let (stand_ins, report) = (first.stand_ins(), Report::default());
    let mut carrier = Carrier { copy, real, may_move, stand_ins, report, failure: None };
    let place =
        Place { copy: Some(&from), real: &parent(real)?, name, path: real, depth: 0, listed: true };
    carrier.update(place, first)?;
    carrier.failure.map_or(Ok(carrier.report), Err)
}

impl Carrier<'_> {
    fn update(&mut self, place: Place, first: &Node) -> io::Result<()> {
        let now = place.copy.map(|copy| Stamp::at(copy, place.name)).transpose()?.flatten();
        let now = now.filter(|now| {
            matches!(now.kind(), FileType::Directory | FileType::RegularFile | FileType::Symlink)
        });
        let [is_dir, was_dir] = [now, first.copy].map(|one| one.is_some_and(|one| one.is_dir()));
        let is_stand_in = |now: Stamp| self.stand_ins.iter().any(|one| one.is_the_file_of(&now));
        if (now == first.copy && !is_dir) || (place.name == ".git" && now.is_some_and(is_stand_in))
        {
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

        let untouched =
            place.listed && real.zip(first.real).is_some_and(|(real, was)| real.is_still(&was));
        if was_dir && real_dir {
            // It stays if the person has put something in it.
            real = real.filter(|_| unlinkat(place.real, place.name, AtFlags::REMOVEDIR).is_err());
        } else if untouched && first.copy.is_some() {
            real = None;
            if is_dir || now.is_none() {
                unlinkat(place.real, place.name, AtFlags::empty())?;
            }
        } else if !is_dir && now.zip(first.copy).is_some_and(|(now, was)| now.is_still(&was)) {
            // It has only been given another name, or moved and moved back.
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
            Some(real) if place.listed && real.resembles(&now) => return Ok(()),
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
        let listed = BTreeSet::from_iter(names(&real)?);
        let made = copy.as_ref().map(names).transpose()?.unwrap_or_default();
        let new = Node { writable: first.writable, ..Node::default() };
        // What is gone comes first, since a new name may differ from it only in letter case.
        let fresh = made.iter().filter(|name| !first.children.contains_key(*name));
        for (child, first) in first.children.iter().chain(fresh.map(|name| (name, &new))) {
            let (name, path) = (name_of(child), &place.path.join(name_of(child)));
            let (depth, listed) = (place.depth + 1, listed.contains(child));
            // One path that resists must not hold up the rest.
            match self.update(
                Place { copy: copy.as_ref(), real: &real, name, path, depth, listed },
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

    /// Puts the seat's file or link at `name` in one step.
    fn install(&self, place: Place, name: &OsStr, now: &Stamp) -> io::Result<()> {
        let copy = place.copy.ok_or(ErrorKind::NotFound)?;
        let draft = OsString::from(format!(".seatbox-{}", sandbox::random_token()));
        let target = fs::readlinkat(copy, place.name, Vec::new()).unwrap_or_default();
        let made = match Path::new(name_of(target.as_bytes())).strip_prefix(self.copy) {
            Ok(inside) => Ok(fs::symlinkat(self.real.join(inside), place.real, &draft)?),
            _ if self.may_move && renameat(copy, place.name, place.real, name).is_ok() => {
                return Ok(());
            }
            _ => {
                if now.kind() == FileType::RegularFile && !now.permissions().contains(Mode::RUSR) {
                    chmodat(copy, place.name, Mode::RUSR, AtFlags::empty())?;
                }
                duplicate((copy, place.name), (place.real, &draft), now)
            }
        };
        let placed = made.and_then(|()| Ok(renameat(place.real, &draft, place.real, name)?));
        placed.inspect_err(|_| _ = unlinkat(place.real, &draft, AtFlags::empty()))
    }
}

/// Opens a directory of the copy, whatever mode the seat left it in.
fn unlock(parent: &OwnedFd, name: &OsStr, now: &Stamp) -> io::Result<OwnedFd> {
    if !now.permissions().contains(Mode::RWXU) {
        chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    }
    open_directory(parent, name)
}
