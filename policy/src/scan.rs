//! One walk of a granted tree, which finds all that must not be shown as it is: git directories,
//! boards, the host's sockets and FIFOs, secrets, files that run unasked, and hard links.

use crate::project_files::{self, Class};
use crate::{Error, Hides, Places, in_parallel};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A directory with a longer path is not listed, so that every path found beneath one can be opened.
pub const MAX_DEPTH_BYTES: usize = if cfg!(target_os = "macos") { 700 } else { 3000 };

/// What the scan can find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Found {
    /// Anything named `.git`.
    Repository,
    /// Anything named `.mooting`.
    Board,
    /// A directory that git would take for a bare repository.
    Bare,
    /// A socket or FIFO, which a read-only mount does not close.
    Endpoint,
    /// A directory that could not be listed, and so may hold anything.
    Unlisted,
    /// A file or directory whose changes are held back.
    Held,
    /// A file whose changes are flagged.
    Flagged,
    /// A file that is secret unless git tracks it.
    Secret,
    /// A match of `--hide`.
    Hidden,
    /// A file that has more than one name.
    Linked { device: u64, inode: u64, names: u64 },
}

/// In the order of their kinds, and then of their paths.
#[derive(Debug, Default)]
pub struct Findings(pub Vec<(Found, PathBuf)>);

impl Findings {
    pub fn of(&self, kind: Found) -> impl Iterator<Item = &PathBuf> {
        let later = &self.0[self.0.partition_point(|(found, _)| *found < kind)..];
        later.iter().take_while(move |(found, _)| *found == kind).map(|(_, path)| path)
    }
}

pub struct Scan<'a> {
    pub places: &'a Places,
    /// The most entries to walk.
    pub most: usize,
    /// Whether to look for hard links, which costs a `stat` of every file.
    pub links: bool,
    pub hides: Option<&'a Hides>,
}

/// A directory to be listed, and what it lies in.
#[derive(Clone, Default)]
struct Place {
    path: PathBuf,
    in_dependencies: bool,
    in_held: bool,
    in_flagged: bool,
}

#[derive(Default)]
struct Listing {
    entries: usize,
    found: Vec<(Found, PathBuf)>,
    directories: Vec<Place>,
}

impl<'a> Scan<'a> {
    /// For what a seat has left in a tree.
    pub fn afterwards(places: &'a Places) -> Self {
        Self { places, most: usize::MAX, links: false, hides: None }
    }

    /// Follows no link, and enters no git directory, board or hidden directory, nor HOME or
    /// seatbox's state.
    pub fn walk(&self, top: &Path) -> Result<Findings, Error> {
        let (mut found, mut seen) = (Vec::new(), 0);
        let mut level = vec![Place { path: top.into(), ..Place::default() }];
        while !level.is_empty() {
            let listings = in_parallel(&level, |place| match self.list(place) {
                Ok(listing) => listing,
                Err(Errno::NOENT | Errno::NOTDIR) => Listing::default(),
                Err(_) => Listing {
                    found: vec![(Found::Unlisted, place.path.clone())],
                    ..Listing::default()
                },
            });
            level.clear();
            for listing in listings {
                seen += listing.entries;
                found.extend(listing.found);
                level.extend(listing.directories);
            }
            if seen > self.most {
                return Err(Error::Refused(format!(
                    "{top:?} holds over {} files. Grant a smaller directory",
                    self.most
                )));
            }
        }
        found.sort_unstable();
        found.dedup();
        Ok(Findings(found))
    }

    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    fn list(&self, place: &Place) -> Result<Listing, Errno> {
        if place.path.as_os_str().len() > MAX_DEPTH_BYTES {
            return Err(Errno::NAMETOOLONG);
        }
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut directory = Dir::new(fs::open(&place.path, flags, Mode::empty())?)?;
        let (mut listing, mut head, mut store) = (Listing::default(), false, 0);
        while let Some(entry) = directory.next().transpose()? {
            let (name, mut kind) = (entry.file_name().to_bytes(), entry.file_type());
            if matches!(name, b"." | b"..") {
                continue;
            }
            let path = || place.path.join(OsStr::from_bytes(name));
            if kind == FileType::Unknown || (self.links && kind == FileType::RegularFile) {
                let stat =
                    match fs::statat(directory.fd()?, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW)
                    {
                        Err(Errno::NOENT) => continue,
                        stat => stat?,
                    };
                kind = FileType::from_raw_mode(stat.st_mode);
                let (device, inode, names) =
                    (stat.st_dev as u64, stat.st_ino, stat.st_nlink as u64);
                if self.links && kind == FileType::RegularFile && names > 1 {
                    listing.found.push((Found::Linked { device, inode, names }, path()));
                }
            }
            listing.entries += 1;
            // A Mac's disk, like some others, ignores letter case.
            let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
            head |= is("HEAD");
            store += usize::from(is("objects") || is("refs")) + 2 * usize::from(is("commondir"));
            let found = match kind {
                _ if is(".git") => Found::Repository,
                _ if is(".mooting") => Found::Board,
                FileType::Socket | FileType::Fifo => Found::Endpoint,
                _ if self.hides.is_some_and(|hides| hides.matches(&path(), kind.is_dir())) => {
                    Found::Hidden
                }
                _ => {
                    self.recognise(place, name, kind, &mut listing);
                    continue;
                }
            };
            listing.found.push((found, path()));
        }
        listing.found.extend((head && store >= 2).then(|| (Found::Bare, place.path.clone())));
        Ok(listing)
    }

    /// Looks a name up in the list of a project's special files.
    fn recognise(&self, place: &Place, name: &[u8], kind: FileType, listing: &mut Listing) {
        let path = || place.path.join(OsStr::from_bytes(name));
        let (mut dependencies, mut held, mut flagged) =
            (place.in_dependencies, false, place.in_flagged);
        let directory = place.path.file_name().unwrap_or_default();
        let classes = (!place.in_dependencies).then(|| project_files::classes(directory, name));
        for class in classes.into_iter().flatten() {
            match class {
                Class::Dependencies => dependencies = true,
                Class::Runs(runs) if runs.held => held = true,
                Class::Runs(_) => flagged = true,
                Class::LeadsToHeld => held |= kind == FileType::Symlink,
                Class::Secret(marks) if project_files::is_secret(&path(), marks) => {
                    listing.found.push((Found::Secret, path()));
                }
                Class::Secret(_) => {}
            }
        }
        if held && !place.in_held {
            listing.found.push((Found::Held, path()));
        } else if flagged && !place.in_held && !kind.is_dir() {
            listing.found.push((Found::Flagged, path()));
        }
        if kind.is_dir() && ![&self.places.state, &self.places.home].contains(&&path()) {
            listing.directories.push(Place {
                path: path(),
                in_dependencies: dependencies,
                in_held: place.in_held || held,
                in_flagged: flagged && !dependencies,
            });
        }
    }
}
