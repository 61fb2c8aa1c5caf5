//! Which CLIs doctor has passed on this host. A proof lapses when anything that it rests on changes.

use crate::project::{private_directory, short_name};
use crate::turn::Host;
use adapters::{Capability, Program};
use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;

pub struct Proof {
    file: PathBuf,
    /// One line for each thing that the proof rests on.
    basis: String,
}

impl Proof {
    pub fn new(
        host: &Host,
        adapter: &str,
        program: &Program,
        capability: Capability,
    ) -> Result<Self> {
        let (_, profile) = host.profiles.source(adapter)?;
        let (kernel, seatbox) = (rustix::system::uname(), Program::at(&std::env::current_exe()?)?);
        let basis = [
            ("its program", program.identity()),
            ("its profile", profile),
            ("the tier", "namespaces".into()),
            ("the kernel", format!("{:?} {:?}", kernel.release(), kernel.version())),
            ("seatbox", seatbox.identity()),
        ];
        let basis = basis
            .map(|(what, identity)| format!("{what}: {}\n", short_name(identity + "/.")))
            .concat();
        Ok(Self {
            file: host.places.state.join("proofs").join(format!("{adapter}.{capability}")),
            basis,
        })
    }

    pub fn holds(&self) -> bool {
        fs::read_to_string(&self.file).is_ok_and(|proved| proved == self.basis)
    }

    pub fn record(&self, passed: bool) -> Result<()> {
        private_directory(self.file.parent().unwrap_or(&self.file))?;
        let basis = if passed { &self.basis } else { "the last verdict: failed\n" };
        fs::write(&self.file, basis).with_context(|| format!("cannot write {:?}", self.file))
    }
}
