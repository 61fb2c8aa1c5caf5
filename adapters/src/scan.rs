//! Finds what must not be shown as it is inside a granted tree: git directories, boards, and the
//! host's sockets and FIFOs, which a read-only mount does not close.

use crate::listings::{Kind, Listings};
use crate::{Error, Places};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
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

/// Walks up to `most` entries of `top` without following links, and without entering what it finds,
/// HOME or seatbox's state.
pub fn scan(top: &Path, places: &Places, most: usize) -> Result<Findings, Error> {
    let mut listings = Listings::load(&places.listings(), top);
    let mut found = Findings::default();
    let (mut pending, mut seen) = (vec![top.to_owned()], 0);
    while let Some(directory) = pending.pop() {
        let listing = match listings.list(&directory) {
            Ok(listing) if directory.as_os_str().len() <= MAX_DEPTH_BYTES => listing,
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
        seen += listing.entries;
        if seen > most {
            return Err(Error::Refused(format!(
                "{top:?} holds over {most} files. Grant a smaller directory"
            )));
        }
        for (name, kind) in listing.names {
            let path = directory.join(OsStr::from_bytes(&name));
            match kind {
                Kind::Directory if path == places.state || path == places.home => {}
                Kind::Directory => pending.push(path),
                Kind::Repository => found.repositories.push(path),
                Kind::Board => found.boards.push(path),
                Kind::Endpoint => found.endpoints.push(path),
            }
        }
        found.bare.extend(listing.bare.then_some(directory));
    }
    listings.save();
    Ok(found)
}
