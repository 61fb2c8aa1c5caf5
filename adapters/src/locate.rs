//! Finds the program to start, past shims and launchers.

use crate::managers::{self, Shim};
use crate::{Profile, Values};
use policy::{Capability, Error, Program, is_executable, is_shim, search_path};
use sandbox::{Resolved, resolve};
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Launchers behind shims behind wrappers go no deeper than this.
const MAX_HOPS: usize = 8;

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

/// A program that a person names by hand.
pub fn plain(name: &OsStr, capability: Capability, dir: &Path) -> Result<Program, Error> {
    let search = Search { dir, unsafe_places: &[dir.into()], profile: None };
    match capability {
        // It has a shell and the toolchains, so it starts just as it would outside.
        Capability::Execute => search.find(name, |path| Program::at(path).map(Some)),
        Capability::Deliberate => search.find(name, |path| search.follow(path, 0)),
    }
}

/// A vendor CLI, past its launchers, and never from `unsafe_places`.
pub fn vendor(
    profile: &Profile,
    name: &OsStr,
    unsafe_places: &[PathBuf],
) -> Result<Program, Error> {
    let search = Search { dir: Path::new("/"), unsafe_places, profile: Some(profile) };
    let mut program = search.find(name, |path| search.follow(path, 0))?;
    for helper in &profile.helpers {
        let helper = program.file.real.with_file_name(helper);
        program.helpers.extend(resolve(helper).ok().filter(|found| found.exists));
    }
    program.all().try_for_each(|part| search.check(part))?;
    Ok(program)
}

/// Stands for a CLI that is not installed, in a plan that is only read.
pub fn absent(profile: &Profile) -> Program {
    let at = |name: &str| Resolved {
        real: Path::new("/not installed").join(name),
        links: Vec::new(),
        exists: false,
    };
    let (file, helpers) =
        (at(&profile.command), profile.helpers.iter().map(|name| at(name)).collect());
    Program { entry: file.real.clone(), file, argv: Vec::new(), needs: Vec::new(), helpers }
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
                ["lib", "lib64", "pyvenv.cfg", "ssl/openssl.cnf"]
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
