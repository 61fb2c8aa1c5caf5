//! The repository or directory that a command concerns, and its place in seatbox's state.

use crate::identity;
use anyhow::Result;
use policy::{Places, enclosing_checkout, private_directory, short_name};
use std::path::{Path, PathBuf};
use store::Board;

#[derive(Clone, Debug)]
pub struct Project {
    /// The primary checkout, which all of a repository's worktrees share.
    pub root: PathBuf,
    /// The checkout that the command was run in.
    pub checkout: PathBuf,
    /// Its board, sessions, worktrees and caches.
    pub state: PathBuf,
    /// The checkouts, where a seat that was run by hand may have written.
    pub trees: Vec<PathBuf>,
    /// The git directory that all of its worktrees share.
    git_dir: Option<PathBuf>,
}

impl Project {
    /// `dir` is a real path.
    pub fn at(places: &Places, dir: &Path) -> Self {
        let project = |root: &Path, checkout: &Path, git_dir: Option<&Path>| Self {
            state: identity::find(places.state.join("boards").join(short_name(root)), git_dir),
            git_dir: git_dir.map(Into::into),
            trees: [root, checkout]
                .into_iter()
                .filter(|tree| !places.holds_home(tree))
                .map(Into::into)
                .collect(),
            root: root.into(),
            checkout: checkout.into(),
        };
        // A repository of dotfiles in HOME does not make everything beneath it one project.
        if let Some((top, dirs)) =
            enclosing_checkout(dir).filter(|(top, _)| !places.holds_home(top))
        {
            let root = dirs.common.parent().filter(|_| dirs.common.ends_with(".git"));
            let project = project(root.unwrap_or(&dirs.common), top, Some(&dirs.common));
            project.claim_state();
            return project;
        }
        let mut above = dir
            .ancestors()
            .take_while(|above| !places.holds_home(above))
            .map(|above| project(above, above, None));
        above
            .find(|project| project.board_path().exists())
            .unwrap_or_else(|| project(dir, dir, None))
    }

    /// Ties the state, if there is any, to the repository.
    fn claim_state(&self) {
        if let Some(git_dir) = self.git_dir.as_ref().filter(|_| self.state.exists()) {
            // A repository that cannot be written runs no task, and is found by its path as before.
            let _ = identity::claim(&self.state, git_dir);
        }
    }

    pub fn is_a_repository(&self) -> bool {
        self.git_dir.is_some()
    }

    pub fn create_state(&self) -> Result<()> {
        private_directory(&self.state).map(|()| self.claim_state())
    }

    pub fn board_path(&self) -> PathBuf {
        self.state.join("board.db")
    }

    pub fn board(&self) -> Result<Board, store::Error> {
        Board::open(&self.board_path())
    }

    /// None, where there is no board yet.
    pub fn seats(&self) -> Result<Vec<store::Seat>, store::Error> {
        match self.board() {
            Err(store::Error::Missing) => Ok(Vec::new()),
            board => board?.seats(),
        }
    }

    /// Makes the board unless there is one, and says whether it did.
    pub fn create_board(&self) -> Result<bool> {
        self.create_state()?;
        Ok(Board::create(&self.board_path())?)
    }
}
