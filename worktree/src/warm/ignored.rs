//! Which of the files that git ignores in a checkout a task gets.

use super::submodules::Tree;
use crate::Git;
use crate::git::{Running, fields, joined, path_of, paths};
use crate::layers::is_plain;
use anyhow::Result;
use policy::{Found, Grants, Hides, Places, Scan, in_parallel};
use sandbox::{Access, Concealment, Plan, Policy, Source};
use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A directory within both is copied, and so can be removed or renamed as a mount cannot.
const SMALL: (usize, u64) = (200, 4 << 20);
/// For a file that is ignored by itself.
const MAX_FILE: u64 = 256 << 20;
/// For all the large directories that are copied.
const MAX_COPIED: u64 = 16 << 30;
const MAX_FILES: usize = 5_000_000;

/// Real paths in the checkout: secrets, repositories, boards, what is held back and what is named.
#[derive(Default)]
pub struct LeftOut(BTreeSet<PathBuf>);

pub fn left_out(
    places: &Places,
    grants: &Grants,
    concealed: Vec<PathBuf>,
    checkout: &Path,
) -> Result<LeftOut> {
    let globs = [&grants.hide[..], &grants.leave_out].concat();
    let hides = Hides::new(&globs, vec![checkout.into()])?;
    let hides = (!globs.is_empty()).then_some(&hides);
    let found = Scan { places, most: MAX_FILES, links: false, hides }.walk(checkout)?.0;
    let mut paths = BTreeSet::from_iter(concealed);
    paths.retain(|path| path.starts_with(checkout) && path != checkout);
    for (kind, path) in found.into_iter().filter(|(kind, _)| *kind != Found::Flagged) {
        // A link is no cover for what it leads to.
        let is_secret = matches!(kind, Found::Secret | Found::Hidden | Found::Board);
        let target = is_secret.then(|| path.canonicalize().ok()).flatten();
        paths.extend(target.filter(|it| it.starts_with(checkout) && it != checkout));
        let top = path.parent().filter(|top| kind == Found::Repository && *top != checkout);
        // Its link to its repository may be broken, so only the text is looked at.
        let is_a_worktree = |_: &&Path| {
            let text =
                policy::read_text(&path, policy::MAX_SETTINGS).ok().flatten().unwrap_or_default();
            Path::new(text.trim()).parent().is_some_and(|above| above.ends_with("worktrees"))
        };
        paths.insert(top.filter(is_a_worktree).unwrap_or(&path).into());
    }
    Ok(LeftOut(paths))
}

impl LeftOut {
    pub fn has(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.0.contains(above))
    }

    pub fn beneath<'a>(&'a self, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let later = self.0.range::<Path, _>((Bound::Excluded(top), Bound::Unbounded));
        later.take_while(move |path| path.starts_with(top))
    }

    /// The checkout without these.
    pub fn view_of(&self, checkout: &Path) -> Result<Plan> {
        let mut policy = Policy::default();
        policy.put(checkout, Source::Host(checkout.into()), Access::Read, "the checkout");
        self.0.iter().for_each(|path| policy.hide(path.clone(), false, Concealment::Unlisted, ""));
        Ok(Plan::new(policy)?)
    }
}

/// Paths from the top.
pub struct Ignored {
    /// Files, and directories that are soon copied.
    pub small: Vec<PathBuf>,
    pub large: Vec<PathBuf>,
    pub too_large: Vec<PathBuf>,
    /// Whether the worktree has no ignored files of its own, and so no build.
    pub is_unbuilt: bool,
    pub listed_at: SystemTime,
}

impl Ignored {
    /// Has git start on the list, which ends each directory with a slash.
    pub fn ask(git: &Git) -> Result<Running> {
        git.start(&["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"])
    }

    /// `listing` is that of the checkout, which `git` is at.
    pub fn find(
        listing: Running,
        git: &Git,
        worktree: &Path,
        trees: &[Tree],
        left_out: &LeftOut,
    ) -> Result<Self> {
        let (listed_at, checkout) = (SystemTime::now(), &*git.top);
        let (mut first, mut wanted, mut is_unbuilt) = (Some(listing), Vec::new(), true);
        for Tree { path: tree, .. } in trees {
            let (theirs, ours) = (git.at(&checkout.join(tree)), git.at(&worktree.join(tree)));
            let own = Self::ask(&ours)?;
            let listed = first.take().map_or_else(|| Self::ask(&theirs), Ok)?.finish()?;
            let fits = |name: &&[u8]| {
                let (from, to) = (theirs.top.join(path_of(name)), ours.top.join(path_of(name)));
                // Another checkout is no part of this one.
                !left_out.has(&from)
                    && !from.join(".git").exists()
                    && to.symlink_metadata().is_err()
                    && to
                        .ancestors()
                        .skip(1)
                        .find(|above| above.symlink_metadata().is_ok())
                        .is_some_and(is_plain)
            };
            let names = fields(&listed).filter(fits).map(|name| Path::new(".").join(path_of(name)));
            let (sure, unsure): (Vec<_>, Vec<_>) =
                names.partition(|it| ignores_itself(&theirs.top.join(it)));
            let ignored = also_ignored(&ours, joined(unsure))?;
            let names = paths(&ignored).chain(sure.iter().map(PathBuf::as_path));
            wanted.extend(names.map(|path| tree.join(path.strip_prefix(".").unwrap_or(path))));
            is_unbuilt &= own.finish()?.is_empty();
        }
        // Git lists what is in a directory too, if it ignores all of that and not the directory.
        wanted.sort();
        wanted.dedup_by(|later, earlier| later.starts_with(earlier));
        let (small, large, too_large) = (Vec::new(), Vec::new(), Vec::new());
        let mut ignored = Self { small, large, too_large, is_unbuilt, listed_at };
        for (path, found, is_small) in in_parallel(&wanted, |path| {
            let path: PathBuf = path.components().collect();
            let (found, is_small) =
                (checkout.join(&path).symlink_metadata(), is_small(&checkout.join(&path)));
            (path, found, is_small)
        }) {
            match found {
                Ok(found) if found.is_dir() && !is_small => ignored.large.push(path),
                Ok(found) if found.len() > MAX_FILE => ignored.too_large.push(path),
                _ => ignored.small.push(path),
            }
        }
        Ok(ignored)
    }
}

/// Parts the `large` directories into those that are copied, smallest first, and those that would
/// take too much. A task takes at most a quarter of the free space, since it may be copied again.
pub fn within_room(
    checkout: &Path,
    worktree: &Path,
    large: Vec<PathBuf>,
) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let disk = rustix::fs::statvfs(worktree)?;
    let mut room = MAX_COPIED.min(disk.f_bavail.saturating_mul(disk.f_frsize) / 4);
    let size = |path: &PathBuf| sandbox::scratch::bytes_in(&checkout.join(path));
    let by_size = BTreeSet::from_iter(large.into_iter().map(|path| (size(&path), path)));
    let (mut copied, mut too_large) = (Vec::new(), Vec::new());
    for (size, path) in by_size {
        if size <= room { &mut copied } else { &mut too_large }.push(path);
        room = room.saturating_sub(size);
    }
    Ok((copied, too_large))
}

/// As a virtual environment does, and many a tool's cache.
pub fn ignores_itself(directory: &Path) -> bool {
    let rules =
        policy::read_text(&directory.join(".gitignore"), policy::MAX_SETTINGS).ok().flatten();
    rules.is_some_and(|rules| {
        rules.lines().filter(|it| !it.is_empty() && !it.starts_with('#')).eq(["*"])
    })
}

/// Those of `names` that the worktree's own rules ignore. The seat would commit the others.
pub fn also_ignored(git: &Git, names: Vec<u8>) -> Result<Vec<u8>> {
    if names.is_empty() {
        return Ok(names);
    }
    let mut command = git.command(&["check-ignore", "-z", "--stdin", "--no-index"]);
    let asking = Running::feeding(command.env_remove("GIT_LITERAL_PATHSPECS"), &names)?;
    // That is its status where none is ignored.
    asking.finish_allowing(1)
}

fn is_small(directory: &Path) -> bool {
    let walk = walkdir::WalkDir::new(directory).follow_root_links(false).into_iter().flatten();
    let sizes = Vec::from_iter(walk.take(SMALL.0 + 1).flat_map(|entry| entry.metadata()));
    sizes.len() <= SMALL.0 && sizes.iter().map(|found| found.len()).sum::<u64>() <= SMALL.1
}
