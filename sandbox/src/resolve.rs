//! Resolves a path and remembers each link on the way.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

/// The kernel's own bound on links in one lookup.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, Default)]
pub struct Resolved {
    /// Absolute, and free of links and `..`.
    pub real: PathBuf,
    /// Each link that was followed, at its real location, with its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// False when `real` is where the path would be once it is made.
    pub exists: bool,
}

impl Resolved {
    /// The places that decide where the path leads.
    pub fn hops(&self) -> impl Iterator<Item = &Path> {
        self.links.iter().map(|(at, _)| at.as_path()).chain([self.real.as_path()])
    }

    pub fn existing(self) -> io::Result<Self> {
        if self.exists { Ok(self) } else { Err(rustix::io::Errno::NOENT.into()) }
    }

    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => self.real = "/".into(),
                Component::ParentDir => drop(self.real.pop()),
                Component::Normal(name) => self.descend(self.real.join(name))?,
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(())
    }

    fn descend(&mut self, mut next: PathBuf) -> io::Result<()> {
        use io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
        match fs::read_link(&next) {
            Ok(_) if self.links.len() == MAX_LINKS => return Err(rustix::io::Errno::LOOP.into()),
            Ok(target) => {
                self.links.push((next, target.clone()));
                return self.follow(&target);
            }
            // A Mac's disk ignores letter case, and paths are compared as bytes.
            Err(error) if error.kind() == InvalidInput && cfg!(target_os = "macos") => {
                next = next.canonicalize()?
            }
            Err(error) if error.kind() == InvalidInput => {}
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => self.exists = false,
            Err(error) => return Err(error),
        }
        self.real = next;
        Ok(())
    }
}

pub fn resolve(path: impl AsRef<Path>) -> io::Result<Resolved> {
    let mut resolved = Resolved { exists: true, ..Resolved::default() };
    resolved.follow(&std::path::absolute(path)?)?;
    Ok(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn links_are_followed_and_listed_and_a_loop_is_an_error() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("v1/bin")).unwrap();
        symlink("v1", top.join("latest")).unwrap();
        symlink("loop", top.join("loop")).unwrap();

        let found = resolve(top.join("latest/bin/../bin")).unwrap();
        assert_eq!((found.real, found.exists), (top.join("v1/bin"), true));
        assert_eq!(found.links, [(top.join("latest"), "v1".into())]);

        let missing = resolve(top.join("latest/a/b")).unwrap();
        assert_eq!((missing.real, missing.exists), (top.join("v1/a/b"), false));
        assert!(resolve(top.join("loop")).is_err());
    }
}
