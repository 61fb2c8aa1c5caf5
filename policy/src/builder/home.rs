//! Shows a seat's private HOME at the path of the person's, since tools record paths in there.

use crate::{Places, user_name};
use sandbox::{Access, Entry, Exec, Policy, Source, resolve};
use std::path::Path;

const WHY: &str = "private, and gone after the turn";

/// It stays where it is if a grant would cover it, or would cover a file that seatbox puts there.
pub(super) fn show_at_its_real_path(policy: &mut Policy, places: &Places) {
    if !policy.layout.tier.has_mounts() || policy.exec != Exec::Any {
        return;
    }
    let (real, private) = (&places.home, policy.layout.home());
    // Such a link stands for what is shown at the real path, and would lead to itself there.
    let is_spare = |entry: &Entry| {
        let twin = entry.path.strip_prefix(&private).map(|inside| real.join(inside));
        twin.is_ok_and(|twin| entry.source == Source::Link(twin))
    };
    let given = policy.entries.iter().filter(|entry| !is_spare(entry));
    let given = given.filter_map(|entry| entry.path.strip_prefix(&private).ok());
    let usual = [".config", ".cache", ".local/share", ".local/state"].map(Path::new);
    let needed = Vec::from_iter(given.chain(usual).map(|inside| real.join(inside)));
    let is_covered = policy.entries.iter().any(|entry| {
        entry.source != Source::Empty && needed.iter().any(|path| path.starts_with(&entry.path))
    });
    let supplied = ["/tmp", "/var/tmp", "/dev/shm", "/etc"].map(Path::new);
    let is_supplied = supplied.iter().any(|path| path.starts_with(real))
        || [Path::new("/proc"), "/dev".as_ref(), &policy.layout.private]
            .iter()
            .any(|it| real.starts_with(it));
    let named = std::env::home_dir().filter(|_| !is_covered && !is_supplied);
    let Some((Ok(found), named)) = named.map(|named| (resolve(&named), named)) else { return };
    if found.real == *real {
        policy.entries.retain(|entry| !is_spare(entry));
        for (at, target) in found.links {
            policy.put(at, Source::Link(target), Access::Read, WHY);
        }
        policy.put(real, Source::Home, Access::Write, WHY);
        policy.home = Some(named);
        sandbox::show_user(policy, &user_name());
    }
}
