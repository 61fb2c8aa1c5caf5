//! What a seat's fetches and pushes leave behind.
//!
//! A seat could set a remote's branches to anything, and the person would take that for the remote's
//! word. So they stay as the person has them, until the person fetches.

use super::landing::{Landing, short};
use crate::git::Git;
use crate::private::Checkout;
use crate::state::{Refs, State};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};

/// Each costs a few of git's processes.
pub const MAX_BRANCHES: usize = 20;

fn remote_of<'a>(checkout: &'a Checkout, name: &OsStr) -> Option<&'a String> {
    let rest = name.to_str()?.strip_prefix("refs/remotes/")?;
    checkout
        .remotes
        .iter()
        .find(|remote| rest.strip_prefix(*remote).is_some_and(|it| it.starts_with('/')))
}

/// Puts the remotes' branches in `seat` back as in `first`, and returns those that the seat had changed.
pub fn set_back(checkout: &Checkout, first: &State, seat: &mut State) -> Refs {
    let is_a_remotes = |name: &OsString| remote_of(checkout, name).is_some();
    let mut changed: Refs = seat.refs.extract_if(.., |name, _| is_a_remotes(name)).collect();
    changed.retain(|name, id| first.refs.get(name) != Some(id));
    seat.refs.extend(first.refs.clone().into_iter().filter(|(name, _)| is_a_remotes(name)));
    changed
}

pub fn note(checkout: &Checkout, changed: &Refs) -> Option<String> {
    let remotes = BTreeSet::from_iter(changed.keys().filter_map(|name| remote_of(checkout, name)));
    let names = changed.keys().map(|name| short(name).replacen("remotes/", "", 1));
    let names = policy::text::listed(names.filter(|name| !name.ends_with("/HEAD")));
    let which = if remotes.len() > 1 {
        "--all".into()
    } else {
        policy::shell_word(remotes.first()?.as_ref())
    };
    Some(format!(
        "The agent pushed or fetched {names}. To bring your copy up to date: git fetch {which}"
    ))
}

/// The remote of each branch that the seat's `config` has follow the branch of the same name there.
pub fn upstreams(checkout: &Checkout, config: &str) -> BTreeMap<String, String> {
    let sections = config.split("[branch \"").skip(1).filter_map(|it| it.split_once("\"]\n"));
    let upstream = |(branch, rest): (&str, &str)| {
        let lines =
            Vec::from_iter(rest.lines().take_while(|it| !it.starts_with('[')).map(str::trim));
        let remote =
            lines.iter().find_map(|line| checkout.remotes.get(line.strip_prefix("remote = ")?))?;
        lines
            .contains(&&*format!("merge = refs/heads/{branch}"))
            .then(|| (branch.into(), remote.clone()))
    };
    sections.filter_map(upstream).take(MAX_BRANCHES).collect()
}

/// Sets them for the branch that was checked out and for those that the seat made, if they have none.
pub fn set_upstreams(
    git: &Git,
    upstreams: &BTreeMap<String, String>,
    first: &State,
    landing: &Landing,
) {
    for (branch, remote) in upstreams {
        let (name, key) = (format!("refs/heads/{branch}"), format!("branch.{branch}.remote"));
        let is_the_seats = landing.changes.contains_key(OsStr::new(&name))
            || first.branch().is_some_and(|own| own == *name);
        if is_the_seats && git.output(&["config", "--get", &key]).is_err() {
            // If this fails, git's next push says how to set it.
            let _ = (git.output(&["config", &key, remote]))
                .and_then(|_| git.output(&["config", &format!("branch.{branch}.merge"), &name]));
        }
    }
}
