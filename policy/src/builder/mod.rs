//! The one place where a [`Policy`] is made or changed.

mod additions;
mod home;
mod redirect;
mod seat;
mod system;
#[cfg(test)]
mod tests;
mod way;

pub use additions::Additions;
pub use redirect::Redirect;
pub use seat::{Granted, OtherBoard, Scanned, Terms};
pub use way::Way;

use crate::{Error, Program, Rules};
use sandbox::{Exec, Layout, Limits, Plan, Policy};
use std::ffi::OsString;
use std::path::Path;

/// A policy that is being built. It can be read, and only these methods change it.
#[derive(Clone)]
pub struct PolicyBuilder(Policy);

impl std::ops::Deref for PolicyBuilder {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        &self.0
    }
}

impl PolicyBuilder {
    /// The files that a seat can reach, with no program yet.
    pub fn for_seat(terms: &Terms) -> Result<(Self, Scanned), Error> {
        terms.files().map(|(policy, scanned)| (Self(policy), scanned))
    }

    /// For a job that seatbox itself gives `program`. It starts with the system's files alone.
    pub fn for_helper(
        layout: &Layout,
        exec: Exec,
        program: &Program,
        cwd: &Path,
        limits: Limits,
    ) -> Self {
        let mut policy = Policy { cwd: cwd.into(), limits, ..Policy::new(layout, exec) };
        sandbox::show_system(&mut policy, "seatbox");
        program.show_in(&mut policy, |_| true);
        Self(policy)
    }

    /// Gives a seat its program, with the usual variables and the limits.
    pub fn set_program(&mut self, terms: &Terms, program: &Program) {
        terms.start(&mut self.0, program);
    }

    /// The same files for the gateway's file reader, which limits its own memory. The seat's limits
    /// could take a cgroup, and a confined gateway could not remove that.
    pub fn for_reader(&self, terms: &Terms) -> Result<Self, Error> {
        let mut reader = self.0.clone();
        terms.start(&mut reader, &Program::own()?);
        reader.argv.push("__files".into());
        Ok(Self(Policy { limits: Limits::default(), ..reader }))
    }

    pub fn add_arguments(&mut self, words: impl IntoIterator<Item = impl Into<OsString>>) {
        self.0.argv.extend(words.into_iter().map(Into::into));
    }

    /// Adds what `list` asks for. A reviewer is told that its variables come from `origin`.
    pub fn add<T>(&mut self, origin: &str, list: impl FnOnce(&mut Additions) -> T) -> T {
        let result = Additions::apply(&mut self.0, list);
        self.0.attribute_env(origin);
        result
    }

    /// Gives the program the way to a gateway that follows `rules`.
    pub fn add_gateway(&mut self, rules: &Rules, way: &Way) {
        way.apply(&mut self.0, rules);
        self.0.attribute_env("the gateway");
    }

    pub fn redirect(&mut self, to: &Redirect) {
        to.apply(&mut self.0);
    }

    /// A seat's plan. The variables that were granted by name come last, so that they count.
    pub fn finish_seat(mut self, terms: &Terms) -> Result<Plan, sandbox::Error> {
        home::show_at_its_real_path(&mut self.0, terms.places);
        terms.pass_variables(&mut self.0);
        if sandbox::fault_injection::without(sandbox::Layer::CleanStart) {
            std::env::vars_os()
                .for_each(|(name, value)| _ = self.0.env.entry(name).or_insert(value));
        }
        Plan::new(self.0)
    }

    /// A helper's plan, for a sandbox with this `layout`. That need not be the one that it was built for.
    pub fn finish_helper(self, layout: &Layout) -> Result<Plan, sandbox::Error> {
        let mut policy = self.0;
        for path in policy.entries.iter_mut().map(|entry| &mut entry.path).chain([&mut policy.cwd])
        {
            if let Ok(rest) = path.strip_prefix(&policy.layout.private) {
                *path = layout.private.join(rest);
            }
        }
        Plan::new(Policy { layout: layout.clone(), ..policy })
    }
}
