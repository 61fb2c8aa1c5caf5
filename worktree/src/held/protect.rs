//! Protects the held files that exist, before the seat starts.

use super::Guard;
use super::guard::{Root, stamp};
use crate::project::Project;
use crate::version::{self, Kind, Version};
use anyhow::{Context, Result};
use policy::{Additions, Found, Granted, OsText, project_files};
use sandbox::{Access, Resolved, Source, resolve};
use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub const HELD: &str = "changes are held back for `seatbox take`";
const FROZEN: &str = "your own tools run it unasked";
/// A root with more is read-only instead.
const MAX_FILES: usize = 5000;

/// All that is in a root.
#[derive(Default)]
struct Contents {
    directories: Vec<PathBuf>,
    files: Vec<(PathBuf, Version, Vec<u8>)>,
    /// What is not copied, with whether it is a directory.
    skipped: Vec<(PathBuf, bool)>,
}

impl Guard {
    /// `trees` are writable, `obeyed` is what git's settings point at, and `granted` was named by
    /// the person.
    pub fn new(
        project: &Project,
        trees: &[&Granted],
        obeyed: Vec<PathBuf>,
        granted: Vec<OsText>,
        policy: &mut Additions,
        stand_ins: &mut dyn FnMut() -> Result<Option<PathBuf>>,
    ) -> Result<Self> {
        let flagged = trees.iter().flat_map(|tree| tree.found.of(Found::Flagged));
        let mut guard = Self {
            state: OsText(project.state.clone()),
            root: OsText(project.root.clone()),
            turn: sandbox::random_token(),
            trees: trees.iter().map(|tree| OsText(tree.path.clone())).collect(),
            flagged: flagged
                .filter_map(|path| Some((OsText(path.clone()), stamp(path)?)))
                .collect(),
            ..Self::default()
        };
        let mut pending: BTreeSet<_> = trees
            .iter()
            .flat_map(|tree| tree.found.of(Found::Held))
            .cloned()
            .chain(obeyed)
            .collect();
        let is_named =
            |path: &OsText| pending.iter().any(|root| path.starts_with(root)) || guard.holds(path);
        guard.granted = granted.into_iter().filter(is_named).collect();
        let hidden: BTreeSet<_> = policy.hidden.iter().map(|hidden| hidden.path.clone()).collect();
        let secrets = trees
            .iter()
            .flat_map(|tree| tree.found.of(Found::Secret).chain(tree.found.of(Found::Hidden)));
        guard.secrets = secrets
            .map(|path| (path.into(), stamp(path).filter(|_| hidden.contains(path))))
            .collect();
        // Parents come first.
        while let Some(path) = pending.pop_first() {
            let Some(tree) = guard.tree_of(&path).filter(|tree| *tree != path).map(PathBuf::from)
            else {
                continue;
            };
            if guard.is_in_a_root(&path)
                || guard.granted.iter().any(|granted| path.starts_with(&**granted))
            {
                continue;
            } else if path
                .ancestors()
                .take_while(|above| *above != tree)
                .any(|above| hidden.contains(above))
            {
                guard.skipped.insert(OsText(path));
                continue;
            }
            let failed = || format!("cannot protect {path:?}, which your own tools run unasked");
            let contents = match guard.read(&tree, &path, &hidden) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::FileTooLarge | ErrorKind::PermissionDenied
                    ) =>
                {
                    policy.freeze(resolve(&path)?, FROZEN);
                    guard.skipped.insert(OsText(path));
                    continue;
                }
                contents => contents.with_context(failed)?,
            };
            // What a link leads to is run in its place.
            for (link, ..) in
                contents.files.iter().filter(|(_, version, _)| version.kind == Kind::Link)
            {
                let found = resolve(link).with_context(failed)?;
                pending.extend((!path.starts_with(&found.real)).then(|| found.real.clone()));
                policy.freeze(Resolved { exists: false, ..found }, FROZEN);
            }
            guard.protect(path.clone(), contents, policy, stand_ins).with_context(failed)?;
        }
        Ok(guard)
    }

    fn read(&self, tree: &Path, root: &Path, hidden: &BTreeSet<PathBuf>) -> io::Result<Contents> {
        let (handle, mut contents, mut bytes) = (version::open(tree)?, Contents::default(), 0);
        version::walk(&handle, root.strip_prefix(tree).unwrap_or(root), |inside, is_dir| {
            let (path, name) = (tree.join(inside), inside.file_name().unwrap_or_default());
            let is_apart = name == ".git"
                || project_files::is_bulky(name)
                || self.granted.iter().any(|it| **it == *path);
            if path != root && (is_apart || hidden.contains(&path)) {
                contents.skipped.push((path, is_dir));
                return Ok(false);
            } else if is_dir {
                contents.directories.push(path);
            } else if let Some((version, text)) = Version::read(&handle, inside)? {
                bytes += text.len() as u64;
                contents.files.push((path, version, text));
            }
            let fits = contents.files.len() + contents.directories.len() <= MAX_FILES
                && bytes <= version::MAX_BYTES;
            if fits { Ok(true) } else { Err(ErrorKind::FileTooLarge.into()) }
        })?;
        Ok(contents)
    }

    fn protect(
        &mut self,
        path: PathBuf,
        contents: Contents,
        policy: &mut Additions,
        stand_ins: &mut dyn FnMut() -> Result<Option<PathBuf>>,
    ) -> Result<()> {
        let (inode, mut stand_in) = (stamp(&path).map(|(inode, ..)| inode), None);
        let mounted = inode.is_some() && !path.is_symlink() && policy.layout.tier.has_mounts();
        let mut apart = contents.skipped.clone();
        apart.retain(|(path, _)| !policy.hidden.iter().any(|hidden| hidden.path == *path));
        for (bulky, _) in apart.iter().filter(|(path, _)| {
            !path.ends_with(".git") && !self.granted.contains(&OsText(path.clone()))
        }) {
            policy.put(bulky, Source::Host(bulky.clone()), Access::Read, FROZEN);
            policy.freeze(resolve(bulky)?, FROZEN);
        }
        if mounted {
            // For a review there is no place for it, and it is only named.
            let made = stand_ins()?.map(|place| place.join(self.roots.len().to_string()));
            made.as_ref().map(|to| make_stand_in(&path, &contents, &apart, to)).transpose()?;
            policy.put(
                &path,
                Source::Host(made.clone().unwrap_or("a copy".into())),
                Access::Write,
                HELD,
            );
            stand_in = made.map(OsText);
        }
        self.skipped.extend(contents.skipped.into_iter().map(|(path, _)| OsText(path)));
        self.before
            .extend(contents.files.into_iter().map(|(path, version, _)| (OsText(path), version)));
        self.roots.push(Root { path: OsText(path), inode, stand_in });
        Ok(())
    }

    /// The roots that exist. Without mounts, only a private copy protects them.
    pub fn protected(&self) -> impl Iterator<Item = &Path> {
        self.roots.iter().filter(|root| root.inode.is_some()).map(|root| &*root.path)
    }

    /// Makes read-only the roots that no private copy of `top` protects, in a tier without mounts.
    pub fn freeze_beside(&self, top: &Path, policy: &mut Additions) -> io::Result<()> {
        for path in self.protected().filter(|path| !path.starts_with(top)) {
            policy.freeze(resolve(path)?, FROZEN);
        }
        Ok(())
    }
}

/// Copies `root` to `to`, with an empty place for each thing `apart` to be mounted on.
fn make_stand_in(
    root: &Path,
    contents: &Contents,
    apart: &[(PathBuf, bool)],
    to: &Path,
) -> io::Result<()> {
    let at = |path: &Path| {
        to.join(path.strip_prefix(root).unwrap_or(path)).components().collect::<PathBuf>()
    };
    contents.directories.iter().try_for_each(|path| fs::create_dir(at(path)))?;
    for (path, is_dir) in apart {
        if *is_dir { fs::create_dir(at(path)) } else { fs::write(at(path), "") }?;
    }
    for (path, version, bytes) in &contents.files {
        if version.kind == Kind::Link {
            std::os::unix::fs::symlink(crate::git::path_of(bytes), at(path))?;
            continue;
        }
        let (mut file, real) = (fs::File::create_new(at(path))?, path.symlink_metadata()?);
        io::Write::write_all(&mut file, bytes)?;
        file.set_permissions(real.permissions()).and(file.set_modified(real.modified()?))?;
    }
    Ok(())
}
