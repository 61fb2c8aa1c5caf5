//! What a worktree was given, kept beside its layers. Its git directory names that place.

use crate::project::Project;
use anyhow::{Context, Result};
use policy::{GitDirs, OsText, private_directory};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

const MARKER: &str = "seatbox-layers";
const FILE: &str = "record.json";

/// This shape is a stored format: add to it, and change nothing. Paths in lists are from the top.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    #[serde(skip)]
    place: PathBuf,
    pub checkout: OsText,
    pub copied: Vec<OsText>,
    /// Each has the layer that is named for its place in this list.
    pub overlaid: Vec<OsText>,
    /// For each of those, a digest of what the person had installed there at the last turn.
    pub installed: Vec<String>,
    pub submodules: Vec<OsText>,
    pub is_ready: bool,
    /// What is newer in the worktree is the task's own.
    pub began: SystemTime,
    /// What the person had built by then looks older than each file in which the task differs.
    pub checked: SystemTime,
}

const LAYERS: &str = "layers";

fn all(project: &Project) -> PathBuf {
    project.state.join(LAYERS)
}

impl Record {
    pub fn of(project: &Project, dirs: &GitDirs) -> Option<Self> {
        Self::within(&project.state, dirs)
    }

    pub fn within(state: &Path, dirs: &GitDirs) -> Option<Self> {
        let name = fs::read_to_string(dirs.own.join(MARKER)).ok()?;
        let is_plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Self::at(state.join(LAYERS).join(name)).filter(|_| is_plain)
    }

    fn at(place: PathBuf) -> Option<Self> {
        let record = serde_json::from_slice(&fs::read(place.join(FILE)).ok()?).ok()?;
        Some(Self { place, ..record })
    }

    /// It takes the place of an `unfinished` one.
    pub fn new(
        project: &Project,
        dirs: &GitDirs,
        checkout: &Path,
        unfinished: Option<Self>,
    ) -> Result<Self> {
        let place =
            unfinished.map_or_else(|| all(project).join(sandbox::random_token()), |it| it.place);
        project.create_state().and_then(|()| private_directory(&place))?;
        let marker = dirs.own.join(MARKER);
        let name = place.file_name().unwrap_or_default().as_encoded_bytes();
        fs::write(&marker, name).with_context(|| format!("cannot write {marker:?}"))?;
        let (checkout, now) = (checkout.into(), SystemTime::now());
        let [copied, overlaid, submodules] = Default::default();
        Ok(Self {
            place,
            submodules,
            installed: Vec::new(),
            checkout,
            copied,
            overlaid,
            is_ready: false,
            began: now,
            checked: now,
        })
    }

    pub fn save(&self) -> Result<()> {
        let (draft, file) = (self.place.join("draft"), self.place.join(FILE));
        let written =
            fs::write(&draft, serde_json::to_vec(self)?).and_then(|()| fs::rename(draft, &file));
        written.with_context(|| format!("cannot write {file:?}"))
    }

    /// The top of the `worktree`, and each submodule that is still checked out there.
    pub fn trees<'a>(&'a self, worktree: &'a Path) -> impl Iterator<Item = &'a Path> {
        let is_there = move |inside: &&Path| {
            let top = worktree.join(inside);
            GitDirs::of(&top)
                .is_some_and(|dirs| dirs.belongs_to(&top) && !dirs.own.starts_with(worktree))
        };
        [Path::new("")].into_iter().chain(self.submodules.iter().map(|it| &**it).filter(is_there))
    }

    pub fn layer(&self, number: usize) -> PathBuf {
        self.place.join(number.to_string())
    }
}

/// Where a worktree has its layers.
pub fn layers_of(project: &Project, worktree: &Path) -> Option<PathBuf> {
    Record::of(project, &GitDirs::of(worktree)?).map(|record| record.place)
}

/// The layers of worktrees that git no longer has. If that cannot be told, there are none.
pub fn orphans(project: &Project) -> Vec<PathBuf> {
    let places =
        Vec::from_iter(all(project).read_dir().into_iter().flatten().flatten().map(|it| it.path()));
    let Some(dirs) = GitDirs::of(&project.checkout) else { return Vec::new() };
    let is_absent = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let marker = |own: io::Result<fs::DirEntry>| match fs::read_to_string(own?.path().join(MARKER))
    {
        Err(error) if is_absent(&error) => Ok(String::new()),
        read => read,
    };
    let named = match dirs.common.join("worktrees").read_dir() {
        Err(error) if is_absent(&error) => Ok(Vec::new()),
        listed => listed.and_then(|listed| listed.map(marker).collect()),
    };
    let is_orphan = |place: &PathBuf| {
        place.join(FILE).exists()
            && named
                .as_ref()
                .is_ok_and(|names| names.iter().all(|name| *place != all(project).join(name)))
    };
    places.into_iter().filter(is_orphan).collect()
}
