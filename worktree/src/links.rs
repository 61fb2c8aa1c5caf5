//! Keeps a hard link from being a way out of the writable trees.
//!
//! uv and pnpm link their caches' files into a project. A seat that wrote one would change the
//! cache, and every other project. So such a file gets contents of its own before the seat starts.

use crate::copy::node::{Stamp, duplicate, open_directory};
use anyhow::{Context, Result, ensure};
use policy::{Additions, Found, Granted, Places, Scan, in_parallel, text};
use rustix::fs::{self, AtFlags, CWD};
use sandbox::{Access, Plan, Policy, resolve};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Each takes a mount.
const MAX_FROZEN: usize = 2000;

/// Separates each file that the seat could write from its names elsewhere, or else freezes it.
/// Returns a line that says so.
pub fn separate(
    places: &Places,
    trees: &[Granted],
    policy: &mut Additions,
) -> Result<Option<String>> {
    // Without mounts the first scan leaves links out, since a tree that is copied has none.
    let is_unscanned =
        |tree: &&Granted| !policy.layout.tier.has_mounts() && policy.can_write(&tree.path);
    let scan = |tree: &Granted| Scan { links: true, ..Scan::afterwards(places) }.walk(&tree.path);
    let later = trees.iter().filter(is_unscanned).map(scan).collect::<Result<Vec<_>, _>>()?;
    let linked = trees.iter().map(|tree| &tree.found).chain(&later).flat_map(|found| &found.0);
    let mut linked = linked.filter(|(found, _)| matches!(found, Found::Linked { .. })).peekable();
    if linked.peek().is_none() {
        return Ok(None);
    }
    let plan = Plan::new(Policy::clone(policy))?;
    let is_writable = |path: &Path| {
        // A file that is granted by its own name is the person's to give.
        plan.entry_over(path)
            .is_some_and(|it| it.in_place() && it.access == Access::Write && it.path != path)
    };
    let mut files = BTreeMap::<Found, BTreeSet<&PathBuf>>::new();
    for (found, path) in linked.filter(|(_, path)| is_writable(path)) {
        files.entry(*found).or_default().insert(path);
    }
    let shared = files.into_iter().filter_map(|(found, paths)| match found {
        Found::Linked { inode, names, .. } if (paths.len() as u64) < names => Some((inode, paths)),
        _ => None,
    });
    let shared: Vec<_> = shared.collect();

    let (mut separated, mut frozen) = (BTreeSet::new(), BTreeSet::new());
    for (paths, outcome) in
        in_parallel(&shared, |(inode, paths)| (paths.clone(), give_own_contents(*inode, paths)))
    {
        match outcome {
            Ok(changed) => separated.extend(paths.into_iter().filter(|_| changed)),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::ResourceBusy
                ) =>
            {
                frozen.extend(paths)
            }
            Err(error) => {
                return Err(error).with_context(|| {
                    format!("{:?} is a hard link to a file elsewhere, and cannot be given a copy of its own. Free some space, or remove it", paths.first().map_or(Path::new(""), |path| path))
                });
            }
        }
    }
    ensure!(
        frozen.len() <= MAX_FROZEN,
        "{} and others are hard links to files elsewhere, and cannot be replaced. Make their directories writable, or hide them with --hide",
        text::listed(frozen.first())
    );
    for path in &frozen {
        policy.freeze(resolve(path)?, "a hard link to a file elsewhere");
    }
    let parts = [
        separated.first().zip(separated.last()).map(|(first, last)| {
            let around = first.ancestors().find(|above| last.starts_with(above)).unwrap_or(first);
            let count = text::counted(separated.len(), "hard link");
            format!("Replaced {count} in {} with the same contents, so that the seat cannot change files elsewhere.", policy::shell_word(around))
        }),
        (!frozen.is_empty()).then(|| format!("Read-only in the seat, as a hard link that could not be replaced: {}.", text::listed(&frozen))),
    ];
    Ok(Some(parts.into_iter().flatten().collect::<Vec<_>>().join(" "))
        .filter(|line| !line.is_empty()))
}

/// Makes `paths`, which are all the file `inode`, the names of a copy of it. Says whether it had to.
fn give_own_contents(inode: u64, paths: &BTreeSet<&PathBuf>) -> io::Result<bool> {
    let draft = OsString::from(format!(".seatbox-{}", sandbox::random_token()));
    let mut first = None;
    for path in paths {
        let (parent, name) = (
            open_directory(CWD, path.parent().unwrap_or(path))?,
            path.file_name().unwrap_or_default(),
        );
        let flags = fs::OFlags::NOFOLLOW | fs::OFlags::NONBLOCK | fs::OFlags::CLOEXEC;
        let file = std::fs::File::from(fs::openat(&parent, name, flags, fs::Mode::empty())?);
        let found = file.metadata()?;
        let is_ours = found.uid() == rustix::process::geteuid().as_raw();
        // Another turn may have replaced it, and a seat cannot change what only its owner can.
        if found.ino() != inode || (!is_ours && found.mode() & 0o022 == 0) {
            continue;
        } else if !is_ours || sandbox::is_in_use(std::os::fd::AsFd::as_fd(&file)) {
            return Err(ErrorKind::ResourceBusy.into());
        }
        let made = match &first {
            None => duplicate((&parent, name), (&parent, &draft), &Stamp::of(&file)?),
            Some((there, earlier)) => {
                Ok(fs::linkat(there, *earlier, &parent, &draft, AtFlags::empty())?)
            }
        };
        let placed = made.and_then(|()| Ok(fs::renameat(&parent, &draft, &parent, name)?));
        placed.inspect_err(|_| _ = fs::unlinkat(&parent, &draft, AtFlags::empty()))?;
        first.get_or_insert((parent, name));
    }
    Ok(first.is_some())
}
