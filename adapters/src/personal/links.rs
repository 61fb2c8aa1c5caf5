//! Where a link in the person's set-up may lead.

use policy::{Terms, project_files};
use sandbox::{Concealment, Hidden, Policy, Resolved};
use std::path::PathBuf;

/// Whether following the links to `found` could show what is no part of a set-up.
pub fn is_unsafe(terms: &Terms, policy: &Policy, found: &Resolved) -> bool {
    let (real, places) = (&found.real, terms.places);
    // A commit can hold a link, so one in a repository may not lead out of that.
    let leads_out = |(link, _): &(PathBuf, PathBuf)| {
        let around = link.parent().and_then(policy::enclosing_checkout);
        around.is_some_and(|(top, _)| !places.holds_home(top) && !real.starts_with(top))
            || (policy.can_write(link) && !policy.can_write(real))
    };
    let hides = |hidden: &Hidden| {
        let is_a_projects =
            terms.project.iter().any(|tree| hidden.path.starts_with(tree) && hidden.path != *tree);
        real.starts_with(&hidden.path)
            && (hidden.concealment != Concealment::Unlisted || is_a_projects)
    };
    !(real.is_file() || real.is_dir())
        || places.holds_home(real)
        || real.iter().any(|name| name == ".git" || name == ".mooting")
        || project_files::looks_secret(real)
        || found.links.iter().any(leads_out)
        || policy.hidden.iter().any(hides)
}
