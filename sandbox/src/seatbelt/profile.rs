//! A plan as a Seatbelt profile. Pure, so it can be printed and tested on any system.
//!
//! Readers of the language disagree on which of two rules wins. So what a tree withholds is
//! written inside its own allow, and the last denies name only what no allow should reach.

use crate::{Access, Entry, Exec, Plan};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

pub const DEVICES: [&str; 5] =
    ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty"];

pub struct Profile {
    pub text: String,
    /// The value of `P0`, `P1` and so on. No path of the plan's is ever part of the text.
    pub parameters: Vec<PathBuf>,
}

/// What marks one sandbox's denials in the system log.
pub fn tag(private: &Path) -> String {
    let name = private.file_name().unwrap_or_default().to_string_lossy();
    format!("seatbox-{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), ""))
}

impl Profile {
    /// `terminal` is the private pty, if the program has one.
    pub fn new(plan: &Plan, terminal: Option<&Path>) -> Self {
        let tagged = |rules: &str| rules.replace("TAG", &tag(&plan.layout.private));
        let mut profile = Self { text: tagged(include_str!("first.sb")), parameters: Vec::new() };
        let devices = DEVICES.iter().map(Path::new).chain(terminal);
        let devices = devices.map(|device| profile.path("literal", device)).collect();
        profile.rule("allow file-read* file-write-data file-ioctl", devices);
        let descriptors = vec![profile.path("subpath", "/dev/fd".as_ref())];
        profile.rule("allow file-read-data file-write-data", descriptors);
        let root = vec![profile.path("literal", "/".as_ref())];
        profile.rule("allow file-read*", root);

        let writes = |entry: &Entry| entry.access == Access::Write;
        let readable = profile.trees(plan, |_| true);
        profile.rule("allow file-read*", readable.clone());
        let writable = profile.trees(plan, writes);
        profile.rule("allow file-write*", writable.clone());
        let code =
            profile.trees(plan, |entry| entry.access == Access::Run || plan.holds_code(entry));
        profile.rule("allow file-map-executable", code);

        let programs = match &plan.exec {
            Exec::Any => readable,
            _ => {
                let listed = plan.view.keys().filter(|path| plan.may_start(path));
                listed.map(|program| profile.path("literal", program)).collect()
            }
        };
        profile.rule("allow process-exec", programs);
        if plan.exec != Exec::Nothing {
            profile.text += "(allow process-fork)\n";
        }
        if plan.exec == Exec::Any {
            profile.text += include_str!("shell.sb");
            profile.rule("allow network-bind network-inbound network-outbound", writable);
            // bun lists each directory above its own. Those above a copy are not the person's.
            let is_a_copy = plan.layout.private.parent().is_some_and(|it| plan.cwd.starts_with(it));
            let above = plan.cwd.ancestors().filter(|_| is_a_copy);
            let above = above.map(|path| profile.path("literal", path)).collect();
            profile.rule("allow file-read-data", above);
        }
        let gateway = plan.has_gateway.then_some(plan.layout.gateway);
        let reached = plan.loopback.iter().map(|address| address.port()).chain(gateway);
        profile.ports("allow network-outbound", "remote", reached.chain(plan.published.clone()));
        profile.ports("allow network-bind network-inbound", "local", plan.published.clone());

        let is_plain =
            |name: &&String| name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
        let domains = plan.preferences.iter().filter(is_plain);
        let domains = Vec::from_iter(domains.map(|name| format!("(preference-domain \"{name}\")")));
        if !domains.is_empty() {
            profile.text += include_str!("preferences.sb");
            profile.rule("allow user-preference-read", domains);
        }

        // Rules go by path, so whatever could be renamed could carry a withheld file out of them.
        let roots = plan.view.values().filter(|entry| writes(entry) && is_root(plan, entry));
        let fixed = roots
            .filter_map(|entry| plan.real_path(entry))
            .chain(plan.pinned.iter().map(PathBuf::as_path));
        let fixed = fixed.map(|path| profile.path("literal", path)).collect();
        profile.rule("deny file-write-unlink", fixed);
        profile.text += &tagged(include_str!("last.sb"));
        profile
    }

    /// A filter for each tree whose entry is `wanted`, less what lies in it and is not.
    fn trees(&mut self, plan: &Plan, wanted: impl Fn(&Entry) -> bool) -> Vec<String> {
        let mut filters = Vec::new();
        for entry in plan.view.values().filter(|entry| wanted(entry) && is_root(plan, entry)) {
            let Some(real) = plan.real_path(entry) else { continue };
            let holes = plan
                .beneath(real)
                .filter(|inner| entry.in_place() && !(inner.in_place() && wanted(inner)));
            let holes: String = holes
                .map(|hole| format!(" (require-not {})", self.path("subpath", &hole.path)))
                .collect();
            let tree = self.path("subpath", real);
            filters.push(if holes.is_empty() {
                tree
            } else {
                format!("(require-all {tree}{holes})")
            });
        }
        filters
    }

    fn path(&mut self, filter: &str, path: &Path) -> String {
        let number = self.parameters.iter().position(|known| known == path).unwrap_or_else(|| {
            self.parameters.push(path.into());
            self.parameters.len() - 1
        });
        format!("({filter} (param \"P{number}\"))")
    }

    fn ports(&mut self, head: &str, end: &str, ports: impl IntoIterator<Item = u16>) {
        let ports = BTreeSet::from_iter(ports).into_iter();
        self.rule(head, ports.map(|port| format!("({end} ip \"localhost:{port}\")")).collect());
    }

    /// A rule with no filter would cover everything, so none is written.
    fn rule(&mut self, head: &str, filters: Vec<String>) {
        if !filters.is_empty() {
            let _ = writeln!(self.text, "({head}\n  {})", filters.join("\n  "));
        }
    }
}

/// False for a private file that the rule for HOME already covers.
fn is_root(plan: &Plan, entry: &Entry) -> bool {
    matches!(entry.source, crate::Source::Host(_))
        || !entry.path.parent().is_some_and(|parent| parent.starts_with(plan.layout.home()))
}

#[cfg(test)]
mod tests;
