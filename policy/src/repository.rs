//! Git checkouts as files: where their git directories are, and a view without their config.

use sandbox::{Access, Concealment, Policy, Source};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What git reads to show history and status. Config, hooks and logs can all hold tokens.
const SHARED: [&str; 5] = ["objects", "refs", "packed-refs", "reftable", "shallow"];
const PER_CHECKOUT: [&str; 2] = ["HEAD", "index"];

/// Real paths. The two differ in a linked worktree.
#[derive(Clone, Debug)]
pub struct GitDirs {
    pub own: PathBuf,
    pub common: PathBuf,
}

fn small_file(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|found| found.is_file() && found.len() < 1 << 20)?;
    std::fs::read(path).ok()
}

/// Where a file that holds one path, relative to itself, leads.
fn pointer(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let text = small_file(file)?;
    file.parent()?
        .join(OsStr::from_bytes(text.strip_prefix(prefix)?.trim_ascii()))
        .canonicalize()
        .ok()
}

fn config_value(git_dir: &Path, key: &str) -> Option<String> {
    let config = String::from_utf8_lossy(&small_file(&git_dir.join("config"))?).into_owned();
    let mut pairs = config.lines().filter_map(|line| line.split_once('='));
    pairs
        .find(|(name, _)| name.trim().eq_ignore_ascii_case(key))
        .map(|(_, value)| value.trim().into())
}

impl GitDirs {
    /// Follows the `.git` in `top`, wherever it leads.
    pub fn of(top: &Path) -> Option<Self> {
        let dot_git = top.join(".git");
        let own = if dot_git.metadata().ok()?.is_dir() {
            dot_git.canonicalize().ok()?
        } else {
            pointer(&dot_git, b"gitdir:")?
        };
        let common = pointer(&own.join("commondir"), b"").unwrap_or_else(|| own.clone());
        own.join("HEAD").is_file().then_some(Self { own, common })
    }

    /// Whether the git directory is inside `top`, or names `top` as its checkout. A `.git` file
    /// that came with an archive could otherwise open up any repository on the host.
    pub fn belongs_to(&self, top: &Path) -> bool {
        let worktree = || self.own.join(config_value(&self.own, "worktree")?).canonicalize().ok();
        let linked = self.own.starts_with(&self.common)
            && pointer(&self.own.join("gitdir"), b"") == Some(top.join(".git"));
        linked
            || (self.own == self.common
                && (self.own.starts_with(top) || worktree().as_deref() == Some(top)))
    }
}

/// The nearest directory at or above `dir` that has a repository's `.git`.
pub fn enclosing_checkout(dir: &Path) -> Option<(&Path, GitDirs)> {
    dir.ancestors().find_map(|top| Some((top, GitDirs::of(top)?)))
}

/// The checkouts around the current directory, where a seat may have written.
pub fn surroundings() -> Vec<PathBuf> {
    let here = std::env::current_dir().unwrap_or_default();
    let checkouts = enclosing_checkout(&here)
        .map(|(top, dirs)| vec![top.into(), dirs.common.with_file_name("")]);
    let home = std::env::home_dir().unwrap_or_default();
    checkouts
        .unwrap_or_else(|| vec![here.clone()])
        .into_iter()
        .filter(|tree| !home.starts_with(tree) && tree.parent().is_some())
        .collect()
}

/// A `.git` file that leads to `directory`.
pub fn git_file(directory: &Path) -> Source {
    Source::Text([b"gitdir: ", directory.as_os_str().as_bytes(), b"\n"].concat())
}

/// Stands a read-only git directory with no config in the place of `dot_git`.
pub fn show_without_config(policy: &mut Policy, dot_git: &Path) -> std::io::Result<()> {
    const WHY: &str = "git directory, less its config";
    let Some(top) = dot_git.parent() else { return Ok(()) };
    let dirs = GitDirs::of(top);
    if let Some(dirs) = dirs.as_ref().filter(|dirs| dirs.common != dot_git) {
        policy.hide(dirs.common.clone(), true, Concealment::Unlisted, "git config");
    }
    if dot_git.is_symlink() {
        policy.frozen.push((sandbox::resolve(dot_git)?, WHY.into()));
        return Ok(());
    }
    let Some(dirs) = dirs.filter(|dirs| dirs.belongs_to(top)) else {
        policy.hide(dot_git.into(), dot_git.is_dir(), Concealment::Unlisted, "git config");
        return Ok(());
    };
    let mut view = dot_git.to_owned();
    if !dot_git.is_dir() {
        view = policy.layout.private.join(format!("repositories/{}", policy.entries.len()));
        policy.put(dot_git, git_file(&view), Access::Read, WHY);
    }
    policy.put(&view, Source::Empty, Access::Read, WHY);
    let mut config = "[core]\nrepositoryformatversion = 1\n[extensions]\n".to_owned();
    for key in ["objectformat", "refstorage"] {
        config.extend(config_value(&dirs.common, key).map(|value| format!("{key} = {value}\n")));
    }
    policy.put(view.join("config"), Source::Text(config.into()), Access::Read, WHY);
    let parts = SHARED
        .map(|name| (name, &dirs.common))
        .into_iter()
        .chain(PER_CHECKOUT.map(|name| (name, &dirs.own)));
    for (name, from) in parts {
        if from.join(name).symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
            policy.put(view.join(name), Source::Host(from.join(name)), Access::Read, WHY);
        }
    }
    Ok(())
}
