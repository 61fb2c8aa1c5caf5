//! A program to start, and what it must see in order to run.

use crate::Error;
use sandbox::{Access, Exec, Policy, Resolved, resolve};
use std::env;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Program {
    pub file: Resolved,
    /// The script or binary behind every shim and launcher.
    pub entry: PathBuf,
    /// The first words of `argv`: its name and, for an interpreter, the script.
    pub argv: Vec<OsString>,
    /// The script, its packages, and the libraries of the installation.
    pub needs: Vec<Resolved>,
    pub helpers: Vec<Resolved>,
}

/// The absolute directories of PATH. A relative one would mean the seat's own directory.
pub fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    env::split_paths(&path).filter(|directory| directory.is_absolute()).collect()
}

/// Whether `path` keeps clear of `unsafe_places`, and of any project's own packages.
pub fn is_out_of_reach(path: &Path, unsafe_places: &[PathBuf]) -> bool {
    let is_packages =
        |above: &Path| above.ends_with("node_modules") || above.join("pyvenv.cfg").exists();
    let reachable = |hop: &Path| unsafe_places.iter().any(|place| hop.starts_with(place));
    !path.ancestors().skip(1).take(3).any(is_packages)
        && resolve(path).is_ok_and(|found| !found.hops().any(reachable))
}

/// Whether `path` is a link to seatbox under another name.
pub fn is_shim(path: &Path) -> bool {
    let is_seatbox = |real: PathBuf| {
        real.ends_with("seatbox") || sandbox::own_program().is_ok_and(|own| own == real)
    };
    path.is_symlink() && path.canonicalize().is_ok_and(is_seatbox)
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

impl Program {
    /// A program of the host's that seatbox runs outside any sandbox.
    pub fn trusted(name: &str, unsafe_places: &[PathBuf]) -> Result<PathBuf, Error> {
        let outside = |path: &PathBuf| is_executable(path) && is_out_of_reach(path, unsafe_places);
        let mut candidates = search_path().into_iter().map(|directory| directory.join(name));
        candidates.find(outside).ok_or_else(|| Error::NotFound(name.into()))
    }

    /// The file at `path`, to be started as it is.
    pub fn at(path: &Path) -> Result<Self, Error> {
        let file = resolve(path).map_err(Error::at(path))?;
        Ok(Self {
            entry: path.into(),
            file,
            argv: vec![path.into()],
            needs: Vec::new(),
            helpers: Vec::new(),
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Resolved> {
        [&self.file].into_iter().chain(&self.needs).chain(&self.helpers)
    }

    /// Makes this the policy's program, and shows those of its parts that `safe` allows.
    pub(crate) fn show_in(&self, policy: &mut Policy, safe: impl Fn(&Resolved) -> bool) {
        self.all()
            .filter(|part| safe(part))
            .for_each(|part| policy.show(part, Access::Run, "the program"));
        if policy.exec != Exec::Any && !self.helpers.is_empty() {
            policy.exec =
                Exec::Listed(self.helpers.iter().map(|helper| helper.real.clone()).collect());
        }
        (policy.program, policy.argv) = (self.file.real.clone(), self.argv.clone());
    }

    /// Changes whenever one of its files is replaced or written. Reading them all would take too long.
    pub fn identity(&self) -> String {
        let files =
            self.all().filter_map(|part| part.real.metadata().ok()).filter(|found| found.is_file());
        files
            .map(|found| {
                format!("{} {} {}.{};", found.ino(), found.len(), found.ctime(), found.ctime_nsec())
            })
            .collect()
    }

    /// Adds `path` to what it must see, if the host has that.
    pub fn need(&mut self, path: &Path) {
        self.needs.extend(resolve(path).ok().filter(|found| found.exists));
    }

    /// seatbox's own.
    pub fn own() -> Result<Self, Error> {
        Self::at(&sandbox::own_program().map_err(Error::at("seatbox's own program".as_ref()))?)
    }
}
