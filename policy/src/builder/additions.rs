//! What the other crates may ask to have in a policy.

use sandbox::{Access, Concealment, Origin, Policy, Resolved, Source};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Files and variables for [`PolicyBuilder::add`](super::PolicyBuilder::add). It reads as the policy
/// did before them. It cannot change the program, what may be started, the network or the limits. An
/// entry that it puts at a hidden or frozen path can take that path's place, so its callers are trusted.
/// Only a grant of a sealed path is refused.
pub struct Additions<'a> {
    before: &'a Policy,
    new: Policy,
    withdrawn: Vec<PathBuf>,
}

impl std::ops::Deref for Additions<'_> {
    type Target = Policy;

    fn deref(&self) -> &Policy {
        self.before
    }
}

impl Additions<'_> {
    pub(super) fn apply<T>(policy: &mut Policy, list: impl FnOnce(&mut Additions) -> T) -> T {
        let mut additions =
            Additions { before: policy, new: Policy::default(), withdrawn: Vec::new() };
        let result = list(&mut additions);
        let Additions { new, withdrawn, .. } = additions;
        let withdrawn: std::collections::BTreeSet<&Path> =
            withdrawn.iter().map(AsRef::as_ref).collect();
        policy.entries.retain(|entry| !entry.path.ancestors().any(|at| withdrawn.contains(at)));
        policy.entries.extend(new.entries);
        policy.hidden.extend(new.hidden);
        policy.frozen.extend(new.frozen);
        policy.env.extend(new.env);
        policy.published.extend(new.published);
        policy.preferences.extend(new.preferences);
        policy.moved = new.moved.or(policy.moved.take());
        result
    }

    pub fn put(
        &mut self,
        path: impl Into<PathBuf>,
        source: Source,
        access: Access,
        origin: impl Into<Origin>,
    ) {
        self.new.put(path, source, access, origin);
    }

    pub fn show(&mut self, found: &Resolved, access: Access, origin: &str) {
        self.new.show(found, access, origin);
    }

    pub fn show_if_present(&mut self, path: impl AsRef<Path>, access: Access, origin: &str) {
        self.new.show_if_present(path, access, origin);
    }

    pub fn publish(&mut self, port: u16) {
        self.new.published.push(port);
    }

    pub fn show_preferences(&mut self, domains: &[String]) {
        self.new.preferences.extend_from_slice(domains);
    }

    /// Takes back every entry at or beneath `path`.
    pub fn withdraw(&mut self, path: &Path) {
        self.new.entries.retain(|entry| !entry.path.starts_with(path));
        self.withdrawn.push(path.into());
    }

    pub fn hide(&mut self, path: PathBuf, what: &str) {
        let is_dir = path.is_dir();
        self.hide_as(path, is_dir, what);
    }

    /// For a path that is only there in the sandbox.
    pub fn hide_as(&mut self, path: PathBuf, is_dir: bool, what: &str) {
        self.new.hide(path, is_dir, Concealment::Unlisted, what);
    }

    pub fn freeze(&mut self, found: Resolved, origin: impl Into<Origin>) {
        self.new.frozen.push((found, origin.into()));
    }

    pub fn relocate(&mut self, moved: sandbox::Move) {
        self.new.moved = Some(moved);
    }

    pub fn set_env(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.new.set_env(name, value);
    }

    pub fn set_env_unless_set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        let name = name.into();
        if !self.before.env.contains_key(&name) {
            self.new.set_env(name, value);
        }
    }
}
