//! Puts a seat's changes to held files in the store, when its turn has ended.

use super::Guard;
use super::store::{Change, Store};
use crate::version::{self, Version};
use anyhow::{Context, Result};
use cap_std::fs::Dir;
use policy::{Findings, Found, OsText, Places, Scan, private_directory, shell_word, text};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// How many times to open the directories that a seat has closed, and look beneath them.
const MAX_ROUNDS: usize = 16;

pub struct Keeping<'a> {
    guard: &'a Guard,
    /// Where to put what is too large for the store.
    kept: &'a Path,
    before: BTreeMap<&'a Path, &'a Version>,
    /// Opened for the first change.
    store: Option<Store>,
    pub notes: Vec<String>,
}

impl<'a> Keeping<'a> {
    pub fn new(guard: &'a Guard, kept: &'a Path) -> Self {
        let before = guard.before.iter().map(|(path, version)| (&**path, version)).collect();
        Self { guard, kept, before, store: None, notes: Vec::new() }
    }

    pub fn guard(&self) -> &'a Guard {
        self.guard
    }

    fn add(
        &mut self,
        path: &Path,
        before: Option<&Version>,
        after: Option<(Version, Vec<u8>)>,
    ) -> Result<()> {
        let (after, contents) = after.unzip();
        let store = match &mut self.store {
            Some(store) => store,
            None => self.store.insert(self.guard.store()?),
        };
        let change = Change {
            path: path.into(),
            turn: self.guard.turn.clone(),
            before: before.cloned(),
            after,
        };
        Ok(store.add(change, &contents.unwrap_or_default())?)
    }

    fn save(&mut self) -> Result<()> {
        self.store.take().map_or(Ok(()), |store| store.save())
    }

    /// Keeps how `real`, which the seat saw at `inside` in `top`, differs from what it was. Returns
    /// the files in `top` that were kept.
    fn keep(&mut self, top: &Dir, inside: &Path, real: &Path) -> Result<Vec<PathBuf>> {
        let (guard, mut kept) = (self.guard, Vec::new());
        let is_root = guard.roots.iter().any(|root| *root.path == *real);
        let before =
            self.before.range(real..).take_while(|(path, _)| is_root && path.starts_with(real));
        let mut before: BTreeMap<_, _> = before.map(|(path, version)| (*path, *version)).collect();
        let walked = version::unlock(top, inside).and_then(|()| {
            version::walk(top, inside, |at, is_dir| {
                let path: PathBuf =
                    real.join(at.strip_prefix(inside).unwrap_or(at)).components().collect();
                let is_anothers = !is_root && guard.is_in_a_root(&path);
                let is_held = is_dir || path == real || guard.holds(&path);
                if is_anothers || !is_held || guard.skipped.contains(&OsText(path.clone())) {
                    return Ok(false);
                }
                version::unlock(top, at)?;
                let is_bulky = is_dir
                    && (at.ends_with("node_modules")
                        || at.as_os_str().len() > policy::MAX_DEPTH_BYTES);
                match if is_bulky {
                    Err(ErrorKind::FileTooLarge.into())
                } else {
                    Version::read(top, at)
                } {
                    Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                        before.remove(&*path);
                        return self.move_away(top, at, &path).map(|()| false);
                    }
                    Ok(None) => {}
                    after => {
                        let (was, after) = (before.remove(&*path), after?);
                        if was != after.as_ref().map(|(version, _)| version) {
                            self.add(&path, was, after).map_err(io::Error::other)?;
                            kept.push(at.into());
                        }
                    }
                }
                Ok(true)
            })
        });
        match walked {
            // The seat removed it, or a directory on the way to it.
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
            walked => walked.with_context(|| format!("cannot hold back {real:?}. Remove it"))?,
        }
        before.into_iter().try_for_each(|(path, version)| self.add(path, Some(version), None))?;
        Ok(kept)
    }

    /// Moves what is too large to compare to `kept` or, on another disk, to the top of its tree.
    fn move_away(&mut self, top: &Dir, at: &Path, real: &Path) -> io::Result<()> {
        let directory = PathBuf::from(format!("from-seat-{}", &sandbox::random_token()[..6]));
        let to = directory.join(at.file_name().unwrap_or_default());
        private_directory(&self.kept.join(&directory)).map_err(io::Error::other)?;
        version::unlock(top, at.parent().unwrap_or(at))?;
        let place = match top.rename(at, &version::open(self.kept)?, &to) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                top.create_dir(&directory).and_then(|()| top.rename(at, top, &to))?;
                to
            }
            moved => moved.map(|()| self.kept.join(to))?,
        };
        self.notes.push(format!(
            "{} is too large to hold back for `take`, and is now {}",
            text::listed([real]),
            shell_word(&place)
        ));
        Ok(())
    }

    /// Keeps what changed in the stand-ins that were mounted.
    pub fn stand_ins(&mut self) -> Result<()> {
        for (real, stand_in) in
            self.guard.roots.iter().filter_map(|root| Some((&root.path, root.stand_in.as_ref()?)))
        {
            let (top, name) =
                stand_in.parent().zip(stand_in.file_name()).context("a stand-in has no name")?;
            self.keep(&version::open(top)?, name.as_ref(), real)?;
        }
        self.save()
    }

    /// The places among `found` that are held back and were not protected.
    fn new_roots(&self, found: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
        let guard = self.guard;
        let absent =
            guard.roots.iter().filter(|root| root.inode.is_none()).map(|root| root.path.0.clone());
        let is_apart = |path: &Path| {
            guard.granted.iter().chain(&guard.skipped).any(|it| path.starts_with(&**it))
        };
        let new = found.filter(|path| !guard.is_in_a_root(path) && !is_apart(path));
        new.chain(absent).filter(|path| guard.tree_of(path).is_some()).collect()
    }

    /// Keeps what changed in the private `copy` of `real`. Returns the places that must stay behind.
    pub fn copy(&mut self, places: &Places, real: &Path, copy: &Path) -> Result<Vec<PathBuf>> {
        let (top, scan) = (version::open_unlocked(copy)?, Scan::afterwards(places));
        let mut found = scan.walk(copy)?;
        for _ in 0..MAX_ROUNDS {
            let closed = found.of(Found::Unlisted).filter_map(|path| path.strip_prefix(copy).ok());
            if closed.filter(|path| version::unlock(&top, path).is_ok()).count() == 0 {
                break;
            }
            found = scan.walk(copy)?;
        }
        let found =
            found.of(Found::Held).filter_map(|path| Some(real.join(path.strip_prefix(copy).ok()?)));
        let roots: Vec<_> =
            self.guard.protected().map(PathBuf::from).chain(self.new_roots(found)).collect();
        for (path, inside) in
            roots.iter().filter_map(|path| Some((path, path.strip_prefix(real).ok()?)))
        {
            self.keep(&top, inside, path)?;
        }
        self.save().map(|()| roots)
    }

    /// Moves what the seat added to the real `tree`, in which the scan has `found` these. One file
    /// that resists does not shield the rest.
    pub fn in_place(&mut self, tree: &Path, found: &Findings) -> Result<()> {
        let (mut kept, mut outcome) = (Vec::new(), Ok(()));
        let roots = self.new_roots(found.of(Found::Held).cloned());
        let roots = roots.iter().filter_map(|real| Some((real.strip_prefix(tree).ok()?, real)));
        let Some(top) = (roots.clone().count() > 0).then(|| version::open(tree)).transpose()?
        else {
            return Ok(());
        };
        for (inside, real) in roots {
            outcome =
                outcome.and(self.keep(&top, inside, real).map(|files| kept.push((inside, files))));
        }
        self.save()?;
        for (root, file) in
            kept.iter().flat_map(|(root, files)| files.iter().map(move |file| (root, file)))
        {
            let removed = version::unlock(&top, file.parent().unwrap_or(file))
                .and_then(|()| top.remove_file(file));
            outcome = outcome.and(
                removed
                    .with_context(|| format!("cannot hold back {:?}. Remove it", tree.join(file))),
            );
            // A directory that still holds something stays.
            let _ = file
                .ancestors()
                .skip(1)
                .take_while(|above| above.starts_with(root))
                .try_for_each(|above| top.remove_dir(above));
        }
        outcome
    }
}
