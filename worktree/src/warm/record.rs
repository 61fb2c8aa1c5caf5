//! What a worktree was given, kept beside its layers. Its git directory names that place.

use crate::project::Project;
use anyhow::{Context, Result};
use policy::{GitDirs, OsText, private_directory};
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const MARKER: &str = "seatbox-layers";
const FILE: &str = "record.json";

/// This shape is a stored format: add to it, and change nothing. Paths in lists are from the top.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    #[serde(skip)]
    place: PathBuf,
    git_dir: OsText,
    pub checkout: OsText,
    pub copied: Vec<OsText>,
    /// Each has the layer that is named for its place in this list.
    pub overlaid: Vec<OsText>,
    pub is_ready: bool,
    /// What is newer in the worktree is the task's own.
    pub began: SystemTime,
    /// What the person had built by then looks older than each file in which the task differs.
    pub checked: SystemTime,
}

fn all(project: &Project) -> PathBuf {
    project.state.join("layers")
}

impl Record {
    pub fn of(project: &Project, dirs: &GitDirs) -> Option<Self> {
        let name = fs::read_to_string(dirs.own.join(MARKER)).ok()?;
        let is_plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Self::at(all(project).join(name)).filter(|it| is_plain && it.git_dir.0 == dirs.own)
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
        let (git_dir, checkout, now) =
            (OsText(dirs.own.clone()), checkout.into(), SystemTime::now());
        let (copied, overlaid) = (Vec::new(), Vec::new());
        Ok(Self {
            place,
            git_dir,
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

    pub fn layer(&self, number: usize) -> PathBuf {
        self.place.join(number.to_string())
    }
}

/// What a worktree has outside itself.
pub struct Layers {
    pub place: PathBuf,
    pub began: SystemTime,
    /// Each overlaid directory, from the top, with the directory of what the task wrote there.
    pub written: Vec<(PathBuf, PathBuf)>,
}

pub fn layers_of(project: &Project, worktree: &Path) -> Option<Layers> {
    let record = Record::of(project, &GitDirs::of(worktree)?)?;
    let overlaid = record.overlaid.iter().enumerate();
    let written = overlaid
        .map(|(number, path)| (path.0.clone(), record.layer(number).join("upper")))
        .collect();
    Some(Layers { place: record.place, began: record.began, written })
}

/// The layers of worktrees that git no longer has.
pub fn orphans(project: &Project) -> Vec<PathBuf> {
    let places = all(project).read_dir().into_iter().flatten().flatten();
    let is_orphan = |record: &Record| match fs::read(record.git_dir.join(MARKER)) {
        Ok(name) => record.place.file_name().is_some_and(|own| own.as_encoded_bytes() != name),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    };
    places
        .filter_map(|place| Record::at(place.path()))
        .filter(is_orphan)
        .map(|it| it.place)
        .collect()
}
