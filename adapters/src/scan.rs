//! Finds what must not be shown as it is inside a granted tree: git directories, boards, and the
//! host's sockets and FIFOs, which a read-only mount does not close.

use crate::Error;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

/// A directory with a longer path is not listed, so that every path found beneath one can be opened.
pub const MAX_DEPTH_BYTES: usize = if cfg!(target_os = "macos") { 700 } else { 3000 };

#[derive(Debug, Default)]
pub struct Findings {
    /// Everything named `.git`.
    pub repositories: Vec<PathBuf>,
    /// Everything named `.mooting`.
    pub boards: Vec<PathBuf>,
    /// Directories that git would take for a bare repository.
    pub bare: Vec<PathBuf>,
    pub endpoints: Vec<PathBuf>,
    /// Directories that could not be listed, and so may hold any of these.
    pub unlisted: Vec<PathBuf>,
}

/// Walks up to `most` entries of `top` without following links, and without entering what it finds or any of `skip`.
pub fn scan(top: &Path, skip: &[&Path], most: usize) -> Result<Findings, Error> {
    let mut found = Findings::default();
    let (mut pending, mut seen) = (vec![top.to_owned()], 0);
    while let Some(directory) = pending.pop() {
        let entries = match directory.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Ok(entries) if directory.as_os_str().len() <= MAX_DEPTH_BYTES => entries,
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                continue;
            }
            _ => {
                found.unlisted.push(directory);
                continue;
            }
        };
        seen += entries.len();
        if seen > most {
            return Err(Error::Refused(format!(
                "{top:?} holds over {most} files. Grant a smaller directory"
            )));
        }
        let (mut head, mut store) = (false, 0usize);
        for entry in entries {
            let Ok(kind) = entry.file_type() else { continue };
            match entry.file_name().as_encoded_bytes() {
                // A Mac's disk, like some others, ignores letter case.
                name if name.eq_ignore_ascii_case(b".git") => found.repositories.push(entry.path()),
                name if name.eq_ignore_ascii_case(b".mooting") => found.boards.push(entry.path()),
                _ if kind.is_socket() || kind.is_fifo() => found.endpoints.push(entry.path()),
                name => {
                    let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
                    head |= is("HEAD");
                    store +=
                        usize::from(is("objects") || is("refs")) + 2 * usize::from(is("commondir"));
                    pending.extend(
                        kind.is_dir()
                            .then(|| entry.path())
                            .filter(|path| !skip.contains(&path.as_path())),
                    );
                }
            }
        }
        found.bare.extend((head && store >= 2).then_some(directory));
    }
    Ok(found)
}
