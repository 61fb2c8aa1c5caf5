//! The only files that carry over from one turn's HOME to the next: the CLI's transcripts.

use super::Brief;
use adapters::{Profile, Reply};
use anyhow::{Context, Result, ensure};
use cap_std::fs::Dir;
use policy::{Capability, private_directory, short_name};
use sandbox::{Access, Source};
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use worktree::Project;

const MAX_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 10_000;
/// The session's id and running totals, beside the directory of its files.
const SUMMARY: &str = "reply.json";

pub struct Session {
    place: PathBuf,
    /// What the CLI last said of the session that this turn resumes. Empty for a new one.
    pub earlier: Reply,
}

impl Session {
    fn find(project: &Project, brief: &Brief, capability: Capability) -> Self {
        let Brief { seat, topic, profile, .. } = brief;
        let key =
            format!("{}/{:?}/{}/{}-{capability}", profile.name, seat.account, topic, seat.name);
        let place = project.state.join("sessions").join(short_name(key));
        let is_elsewhere =
            capability == Capability::Execute && sandbox::seatbelt::tool("sandbox-exec").is_some();
        let resumes = brief.resume && (profile.resumes_anywhere || !is_elsewhere);
        let summary = fs::read(place.join(SUMMARY)).ok().filter(|_| resumes);
        Self {
            place,
            earlier: summary
                .and_then(|text| serde_json::from_slice(&text).ok())
                .unwrap_or_default(),
        }
    }

    pub fn is_resumed(project: &Project, brief: &Brief, capability: Capability) -> bool {
        Self::find(project, brief, capability).earlier.session.is_some()
    }

    /// Puts the kept files in the seat's HOME, if the turn resumes and there are any.
    pub fn open(
        project: &Project,
        brief: &Brief,
        capability: Capability,
        policy: &mut policy::Additions,
    ) -> Result<Self> {
        let (Self { place, earlier }, profile) =
            (Self::find(project, brief, capability), &brief.profile);
        if earlier.session.is_some() {
            let kept = fs::File::open(place.join("home"))
                .with_context(|| format!("cannot open {place:?}"))?;
            for (path, bytes) in transcripts(&Dir::from_std_file(kept), profile)? {
                policy.put(
                    policy.layout.home().join(path),
                    Source::Text(bytes),
                    Access::Write,
                    "the session",
                );
            }
        }
        Ok(Self { place, earlier })
    }

    /// Replaces what is kept with this turn's transcripts. Nothing in the sandbox runs any more.
    pub fn save(
        &self,
        home: &OwnedFd,
        profile: &Profile,
        reply: &Reply,
        redact: impl Fn(&mut [u8]),
    ) -> Result<()> {
        let files = transcripts(&Dir::from_std_file(home.try_clone()?.into()), profile)?;
        if files.is_empty() || reply.session.is_none() {
            return Ok(());
        }
        let draft = self.place.with_extension(sandbox::random_token());
        for (path, mut bytes) in files {
            redact(&mut bytes);
            let path = draft.join("home").join(path);
            private_directory(path.parent().unwrap_or(&draft))?;
            fs::write(path, bytes)?;
        }
        fs::write(
            draft.join(SUMMARY),
            serde_json::to_vec(&Reply { answer: None, error: None, ..reply.clone() })?,
        )?;
        // There is nothing to remove after a first turn. If two turns end at once, one is kept.
        let _ = fs::remove_dir_all(&self.place);
        Ok(fs::rename(&draft, &self.place).or_else(|_| fs::remove_dir_all(&draft))?)
    }
}

/// A regular file of the seat's, or nothing. No link can lead out of HOME.
pub fn small_file(home: &OwnedFd, path: &Path) -> Vec<u8> {
    let read = |home: Dir| {
        home.symlink_metadata(path)
            .ok()
            .filter(|found| found.is_file() && found.len() < 1 << 20)?;
        home.read(path).ok()
    };
    home.try_clone().ok().and_then(|home| read(Dir::from_std_file(home.into()))).unwrap_or_default()
}

/// The regular files that the profile declares. No link is followed.
fn transcripts(home: &Dir, profile: &Profile) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let (mut files, mut bytes, mut entries) = (Vec::new(), 0u64, 0);
    for declared in &profile.sessions {
        let mut way = declared.directory.ancestors().filter(|part| part.file_name().is_some());
        let reachable =
            way.all(|part| home.symlink_metadata(part).is_ok_and(|found| found.is_dir()));
        let mut pending = Vec::from_iter(reachable.then(|| declared.directory.clone()));
        while let Some(directory) = pending.pop() {
            for entry in home.read_dir(&directory)? {
                let entry = entry?;
                let (path, found) = (directory.join(entry.file_name()), entry.metadata()?);
                let wanted = found.is_file()
                    && declared.endings.iter().any(|end| path.to_string_lossy().ends_with(end));
                (entries, bytes) =
                    (entries + 1, bytes.saturating_add(if wanted { found.len() } else { 0 }));
                ensure!(
                    entries <= MAX_ENTRIES && bytes <= MAX_BYTES,
                    "it is over {MAX_ENTRIES} files or {} MiB",
                    MAX_BYTES >> 20
                );
                if wanted {
                    files.push((path.clone(), home.read(path)?));
                } else if found.is_dir() {
                    pending.push(path);
                }
            }
        }
    }
    Ok(files)
}
