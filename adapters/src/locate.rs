//! Finds the program to start, and what it must see in order to run.

use crate::managers::{self, Shim};
use crate::{Capability, Error, Profile, Values};
use sandbox::{Access, Exec, Policy, Resolved, resolve};
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Launchers behind shims behind wrappers go no deeper than this.
const MAX_HOPS: usize = 8;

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

pub(crate) fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

fn head(path: &Path) -> String {
    let mut bytes = Vec::new();
    // A program that cannot be read may still be run.
    let _ = fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into()
}

struct Search<'a> {
    dir: &'a Path,
    /// Places that a seat can write. Nothing in them is run on the host or taken for a vendor CLI.
    unsafe_places: &'a [PathBuf],
    profile: Option<&'a Profile>,
}

impl Program {
    /// A program that a person names by hand.
    pub fn plain(name: &OsStr, capability: Capability, dir: &Path) -> Result<Self, Error> {
        let search = Search { dir, unsafe_places: &[dir.into()], profile: None };
        match capability {
            // It has a shell and the toolchains, so it starts just as it would outside.
            Capability::Execute => search.find(name, |path| Self::at(path).map(Some)),
            Capability::Deliberate => search.find(name, |path| search.follow(path, 0)),
        }
    }

    /// A vendor CLI, past its launchers, and never from `unsafe_places`.
    pub fn vendor(
        profile: &Profile,
        name: &OsStr,
        unsafe_places: &[PathBuf],
    ) -> Result<Self, Error> {
        let search = Search { dir: Path::new("/"), unsafe_places, profile: Some(profile) };
        let mut program = search.find(name, |path| search.follow(path, 0))?;
        for helper in &profile.helpers {
            let helper = program.file.real.with_file_name(helper);
            program.helpers.extend(resolve(helper).ok().filter(|found| found.exists));
        }
        program.all().try_for_each(|part| search.check(part))?;
        Ok(program)
    }

    /// A program of the host's that seatbox runs outside any sandbox.
    pub fn trusted(name: &str, unsafe_places: &[PathBuf]) -> Result<PathBuf, Error> {
        let outside = |path: &PathBuf| is_executable(path) && is_out_of_reach(path, unsafe_places);
        let mut candidates = search_path().into_iter().map(|directory| directory.join(name));
        candidates.find(outside).ok_or_else(|| Error::NotFound(name.into()))
    }

    /// Stands for a CLI that is not installed, in a plan that is only read.
    pub fn absent(profile: &Profile) -> Self {
        let at = |name: &str| Resolved {
            real: Path::new("/not installed").join(name),
            links: Vec::new(),
            exists: false,
        };
        let (file, helpers) =
            (at(&profile.command), profile.helpers.iter().map(|name| at(name)).collect());
        Self { entry: file.real.clone(), file, argv: Vec::new(), needs: Vec::new(), helpers }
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
    pub fn show_in(&self, policy: &mut Policy, safe: impl Fn(&Resolved) -> bool) {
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

    fn need(&mut self, path: &Path) {
        self.needs.extend(resolve(path).ok().filter(|found| found.exists));
    }
}

impl Search<'_> {
    /// The first candidate that `accept` takes, or else the first reason that it gave.
    fn find(
        &self,
        name: &OsStr,
        accept: impl Fn(&Path) -> Result<Option<Program>, Error>,
    ) -> Result<Program, Error> {
        let candidates = match name.as_encoded_bytes().contains(&b'/') {
            true => vec![self.dir.join(name)],
            false => search_path().iter().map(|directory| directory.join(name)).collect(),
        };
        let mut refusal = None;
        for path in candidates.iter().filter(|path| {
            !name.is_empty() && path.exists() && (self.profile.is_none() || !is_shim(path))
        }) {
            let not_executable =
                || Error::NotRunnable(path.clone(), "it is not an executable file".into());
            match if is_executable(path) { accept(path) } else { Err(not_executable()) } {
                Ok(Some(program)) => return Ok(program),
                Ok(None) => {}
                Err(error) => drop(refusal.get_or_insert(error)),
            }
        }
        Err(refusal.unwrap_or_else(|| Error::NotFound(name.into())))
    }

    fn check(&self, found: &Resolved) -> Result<(), Error> {
        match found.hops().find(|hop| self.unsafe_places.iter().any(|place| hop.starts_with(place))) {
            None => Ok(()),
            Some(hop) => Err(Error::NotRunnable(hop.into(), "it lies where a seat can write. Install it outside the project, and put that on PATH".into())),
        }
    }

    /// Follows shims, launchers and `#!` lines to a program that the kernel starts in one exec.
    fn follow(&self, path: &Path, hops: usize) -> Result<Option<Program>, Error> {
        if hops > MAX_HOPS {
            return Err(Error::NotRunnable(
                path.into(),
                "its launchers lead in a circle. Reinstall it".into(),
            ));
        }
        let mut program = Program::at(path)?;
        let real = program.file.real.clone();
        let safe = self.check(&program.file);
        let head = head(&real);
        match managers::unshim(path, &real, &head, self.dir, safe.is_ok()) {
            Shim::For(target) => return self.follow(&target, hops + 1),
            Shim::Empty => return Ok(None),
            Shim::No => {}
        }
        if let Some(profile) = self.profile {
            safe?;
            if let Some(behind) = native(profile, &real).or_else(|| managers::unwrap(&real, &head))
            {
                return self.follow(&behind, hops + 1);
            }
        }
        let Some(line) = head.strip_prefix("#!").and_then(|rest| rest.lines().next()) else {
            // An installation keeps its libraries beside `bin`. A virtual environment has its own.
            for bin in [path, &real]
                .into_iter()
                .filter_map(Path::parent)
                .filter(|bin| bin.ends_with("bin"))
            {
                ["lib", "lib64", "pyvenv.cfg"]
                    .iter()
                    .for_each(|part| program.need(&bin.with_file_name(part)));
            }
            return Ok(Some(program));
        };
        let mut words =
            line.split_whitespace().skip_while(|word| word.ends_with("/env") || *word == "-S");
        let name = words.next().unwrap_or_default();
        let mut interpreter =
            self.find(name.as_ref(), |found| self.follow(found, hops + 1)).map_err(|cause| {
                Error::NotRunnable(path.into(), format!("it needs {name:?}, and {cause}"))
            })?;
        interpreter.argv.extend(words.map(OsString::from).chain([real.clone().into()]));
        interpreter.needs.push(program.file);
        interpreter.entry = program.entry;
        if let Some(packages) =
            real.ancestors().filter(|above| above.ends_with("node_modules")).last()
        {
            interpreter.need(packages);
        }
        Ok(Some(interpreter))
    }
}

/// The platform's own binary for an npm launcher, looked up the way that Node finds a package.
fn native(profile: &Profile, launcher: &Path) -> Option<PathBuf> {
    let values = Values::default()
        .with("os", env::consts::OS.replace("macos", "darwin"))
        .with("arch", env::consts::ARCH.replace("x86_64", "x64").replace("aarch64", "arm64"))
        .with("cpu", env::consts::ARCH);
    let natives: Vec<_> = profile.native.iter().map(|native| values.fill(native)).collect();
    let inside = launcher
        .ancestors()
        .skip(1)
        .take_while(|above| above.iter().any(|name| name == "node_modules"));
    let roots = inside
        .flat_map(|above| [above.join("node_modules"), above.into()])
        .filter(|root| root.ends_with("node_modules"));
    let found = roots
        .flat_map(|root| natives.iter().map(move |native| root.join(native)))
        .find(|path| is_executable(path))?;
    (found.canonicalize().ok()? != launcher).then_some(found)
}
