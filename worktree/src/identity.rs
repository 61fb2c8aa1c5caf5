//! Ties a directory of seatbox's state to a repository, wherever that is moved.
//!
//! The repository holds a random id in its git directory, which no seat can see. The state holds
//! the same id, and where the repository was last found. A copy has the id too, and is told from
//! a move by the original still being there.

use policy::OsText;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// In the git directory.
pub const ID_FILE: &str = "seatbox-id";
/// In the state's directory.
const OWNER_FILE: &str = "repository.json";

#[derive(PartialEq, Serialize, Deserialize)]
struct Owner {
    id: String,
    git_dir: OsText,
}

impl Owner {
    fn of(state: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(state.join(OWNER_FILE)).ok()?).ok()
    }

    fn at(git_dir: &Path) -> io::Result<Self> {
        let id = fs::read_to_string(git_dir.join(ID_FILE))?.trim().into();
        Ok(Self { id, git_dir: git_dir.into() })
    }

    fn has_left(&self) -> bool {
        match Self::at(&self.git_dir) {
            // Where the old path is now a link to the new one, it has moved all the same.
            Ok(there) => {
                there != *self
                    || !self.git_dir.canonicalize().is_ok_and(|real| real == *self.git_dir)
            }
            Err(error) => matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }
}

/// The state of the project whose git directory, if it has one, is `git_dir`. That is `usual`,
/// unless the repository has moved or `usual` is another's.
pub fn find(usual: PathBuf, git_dir: Option<&Path>) -> PathBuf {
    if let Some(us) = git_dir.and_then(|git_dir| Owner::at(git_dir).ok()) {
        if Owner::of(&usual).is_some_and(|owner| owner == us) {
            return usual;
        }
        let all = usual.with_file_name("").read_dir().into_iter().flatten().flatten();
        let kin = all.filter_map(|entry| Some((Owner::of(&entry.path())?, entry.path())));
        let kin = kin.filter(|(owner, _)| owner.id == us.id && (*owner == us || owner.has_left()));
        if let Some((_, state)) = kin.max_by_key(|(owner, state)| (*owner == us, state.clone())) {
            return state;
        }
    }
    let (mut state, mut number) = (usual.clone(), 1);
    while state.join(OWNER_FILE).exists() {
        number += 1;
        state = usual.with_added_extension(number.to_string());
    }
    state
}

/// Records that `state` belongs to the repository with this git directory.
pub fn claim(state: &Path, git_dir: &Path) -> io::Result<()> {
    if !git_dir.join(ID_FILE).exists() {
        let draft = drafted(git_dir, sandbox::random_token().as_bytes())?;
        // If another command was first, its id counts, and is read below.
        let _ = draft.persist_noclobber(git_dir.join(ID_FILE));
    }
    let us = Owner::at(git_dir)?;
    if Owner::of(state).is_none_or(|owner| owner != us) {
        relink_worktrees(state, git_dir)?;
        drafted(state, &serde_json::to_vec(&us)?)?.persist(state.join(OWNER_FILE))?;
    }
    Ok(())
}

fn drafted(directory: &Path, contents: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let readable = fs::Permissions::from_mode(0o644);
    let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(directory)?;
    draft.write_all(contents)?;
    draft.as_file().sync_data().map(|()| draft)
}

/// Points the tasks' worktrees at the repository's new place. `git worktree repair` would follow
/// them to the old one, where there may be another repository by now.
fn relink_worktrees(state: &Path, git_dir: &Path) -> io::Result<()> {
    for entry in git_dir.join("worktrees").read_dir().into_iter().flatten().flatten() {
        let named = fs::read(entry.path().join("gitdir")).unwrap_or_default();
        let dot_git = Path::new(OsStr::from_bytes(named.trim_ascii()));
        let is_a_tasks = dot_git.ancestors().nth(2) == Some(&state.join("worktrees"));
        if is_a_tasks && dot_git.symlink_metadata().is_ok_and(|found| found.is_file()) {
            fs::write(dot_git, [b"gitdir: ", entry.path().as_os_str().as_bytes(), b"\n"].concat())?;
        }
    }
    Ok(())
}
