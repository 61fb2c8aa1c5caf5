//! Where each ref of a person's own run lands. Pure.
//!
//! The branch that was checked out may move, and new branches and tags may be made. No other ref
//! moves or goes, and no new name hides an old one. What cannot go where the seat put it gets a
//! name under `seatbox/`.

use crate::state::{Head, Refs, State, is_well_formed};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};

const HEADS: &str = "refs/heads/";
const TAGS: &str = "refs/tags/";
/// Git keeps these while a rebase or bisect is under way, and they come and go with it.
const WORKING: [&str; 2] = ["refs/rewritten/", "refs/bisect/"];
/// A name that starts with one of these could later be taken for a ref of another kind.
const RESERVED: [&str; 8] =
    ["refs", "heads", "tags", "remotes", "stash", "origin", "seatbox", "mooting"];

/// Why a ref did not go where the seat put it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It exists, and is not the branch that was checked out.
    Exists,
    /// Its name would hide another, or is not allowed.
    Name,
    /// The person moved it meanwhile, or has it checked out elsewhere.
    InUse,
    /// The checkout is left as the person has it.
    NotApplied,
}

#[derive(Debug)]
pub struct Diverted {
    pub to: OsString,
    pub id: String,
    pub obstacle: Obstacle,
}

/// What only the host's git can say.
#[derive(Default)]
pub struct Facts {
    /// The short names of new refs that already stand for something.
    pub taken: BTreeSet<String>,
    /// The ids that are not commits.
    pub not_commits: BTreeSet<String>,
    /// The branches that other worktrees have checked out.
    pub elsewhere: BTreeSet<OsString>,
}

#[derive(Debug, Default)]
pub struct Landing {
    /// Each ref that changes, with its new id or with none if it goes.
    pub changes: BTreeMap<OsString, Option<String>>,
    /// By the seat's name for it, which is `HEAD` for a detached one.
    pub diverted: BTreeMap<OsString, Diverted>,
    /// Refs that the seat removed, and that stay.
    pub spared: Vec<OsString>,
}

pub fn starts(name: &OsStr, prefix: &str) -> bool {
    name.as_encoded_bytes().starts_with(prefix.as_bytes())
}

/// The name that a person types for a branch or tag.
pub fn short(name: &OsStr) -> String {
    let name = name.to_string_lossy();
    [HEADS, TAGS, "refs/"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(&name)
        .into()
}

pub fn is_working(name: &OsStr) -> bool {
    WORKING.iter().any(|prefix| starts(name, prefix))
}

/// The names that refs have, in lower case because some disks ignore it.
struct Names(BTreeSet<String>);

impl Names {
    fn add(&mut self, name: &OsStr) {
        self.0.insert(name.to_string_lossy().to_lowercase());
    }

    fn has_any_under(&self, directory: &str) -> bool {
        let prefix = format!("{directory}/");
        self.0.range(prefix.clone()..).next().is_some_and(|name| name.starts_with(&prefix))
    }

    /// Whether a branch or tag of this name can be made, and hides nothing.
    fn has_room_for(&self, name: &OsStr, facts: &Facts) -> bool {
        let (lower, short) = (name.to_string_lossy().to_lowercase(), short(name));
        let start = short.split('/').next().unwrap_or_default().to_lowercase();
        let is_special = short.ends_with("HEAD") || short == "@";
        is_well_formed(name)
            && (starts(name, HEADS) || starts(name, TAGS))
            && !(is_special || RESERVED.contains(&&*start) || facts.taken.contains(&short))
            && !self.has_any_under(&format!("refs/remotes/{start}"))
            && !self.has_any_under(&lower)
            && !lower
                .match_indices('/')
                .map(|(at, _)| &lower[..at])
                .chain([&*lower])
                .any(|it| self.0.contains(it))
    }
}

impl Landing {
    /// `first` is the repository before the turn, and `now` after it. Unless `applied`, the
    /// checked-out branch does not move either.
    pub fn new(first: &State, seat: &State, now: &State, facts: &Facts, applied: bool) -> Self {
        let mut landing = Self::default();
        let mut names = Names(BTreeSet::new());
        now.refs.keys().chain(first.refs.keys()).for_each(|name| names.add(name));
        let (own, rebased) = (first.branch(), seat.unfinished.rebased_branch());
        // The refs that the person's next commit, or the end of a rebase, would move.
        let occupied: Vec<_> = [seat.branch(), rebased.clone()].into_iter().flatten().collect();
        let mut obstructed = Vec::new();
        for (name, id) in &seat.refs {
            let (was, is) = (first.refs.get(name), now.refs.get(name));
            let is_occupied = applied && occupied.contains(name) && Some(name) != own.as_ref();
            let obstacle = match () {
                _ if is_occupied && !starts(name, HEADS) => Obstacle::Name,
                _ if is_occupied && facts.elsewhere.contains(name) => Obstacle::InUse,
                // The seat has a say in where the end of its rebase puts the branch.
                _ if is_occupied && was.is_some() && rebased.as_ref() == Some(name) => {
                    Obstacle::Exists
                }
                _ if is == Some(id) || (was == Some(id) && !is_occupied) => continue,
                _ if was == Some(id) => Obstacle::InUse,
                _ if is_working(name) && !(applied && is_well_formed(name)) => continue,
                _ if Some(name) == own.as_ref() && !applied => Obstacle::NotApplied,
                _ if starts(name, HEADS) && facts.not_commits.contains(id) => Obstacle::Name,
                _ if Some(name) == own.as_ref()
                    || is_working(name)
                    || names.has_room_for(name, facts) =>
                {
                    names.add(name);
                    landing.changes.insert(name.clone(), Some(id.clone()));
                    continue;
                }
                _ if was.is_some() => Obstacle::Exists,
                _ => Obstacle::Name,
            };
            obstructed.push((name.clone(), id, obstacle));
        }
        if let (Head::Detached(id), false) =
            (&seat.head, applied || seat.commit() == first.commit())
        {
            obstructed.push(("HEAD".into(), id, Obstacle::NotApplied));
        }
        // The work that the seat ended on gets the plainest name.
        obstructed.sort_by_key(|(name, ..)| Some(name) != seat.branch().as_ref());
        for (name, id, obstacle) in obstructed {
            let kind =
                if starts(&name, TAGS) || facts.not_commits.contains(id) { TAGS } else { HEADS };
            let to = landing.free_name(kind, id, first, now);
            landing.changes.insert(to.clone(), Some(id.clone()));
            landing.diverted.insert(name, Diverted { to, id: id.clone(), obstacle });
        }
        for name in first
            .refs
            .keys()
            .filter(|name| !seat.refs.contains_key(*name) && now.refs.contains_key(*name))
        {
            match is_working(name) {
                true => landing.changes.extend(applied.then(|| (name.clone(), None))),
                false => landing.spared.push(name.clone()),
            }
        }
        landing
    }

    /// `seatbox/run-N`, with a new number unless an interrupted import has made one for `id`.
    fn free_name(&self, kind: &str, id: &String, first: &State, now: &State) -> OsString {
        let number = |name: &OsString| {
            short(name).strip_prefix("seatbox/run-")?.split('/').next()?.parse::<u32>().ok()
        };
        let is_ours = |(name, at): &(&OsString, &String)| {
            *at == id
                && starts(name, kind)
                && number(name).is_some()
                && !first.refs.contains_key(*name)
                && !self.changes.contains_key(*name)
        };
        let highest =
            now.refs.keys().chain(self.changes.keys()).filter_map(number).max().unwrap_or(0);
        let fresh = || format!("{kind}seatbox/run-{}", u64::from(highest) + 1).into();
        now.refs.iter().find(is_ours).map_or_else(fresh, |(name, _)| name.clone())
    }

    /// The real name for the seat's branch `name`, if the person may be left on it.
    pub fn branch_for(
        &self,
        name: &OsStr,
        seat: &Refs,
        first: &State,
        now: &State,
        facts: &Facts,
    ) -> Option<OsString> {
        let landed = self.diverted.get(name).map_or(name, |diverted| &diverted.to);
        // One with no commit yet is made by the person's next commit.
        let is_safe = seat.contains_key(name) || first.branch().is_some_and(|own| own == name) || {
            let mut names = Names(BTreeSet::new());
            now.refs.keys().chain(self.changes.keys()).for_each(|name| names.add(name));
            names.has_room_for(name, facts)
        };
        (is_safe && starts(landed, HEADS)).then(|| landed.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn any_state() -> impl Strategy<Value = State> {
        let name =
            || "refs/(heads|tags|remotes)/(main|Main|a|a/b|seatbox/run-1)".prop_map(OsString::from);
        (prop::collection::btree_map(name(), "[123]", 0..5), name()).prop_map(|(refs, head)| {
            State {
                head: Head::On(head),
                refs,
                stashes: Vec::new(),
                unfinished: Default::default(),
            }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 5000, ..Default::default()
        })]

        #[test]
        fn no_other_ref_moves_and_no_commit_is_lost(first in any_state(), seat in any_state(), now in any_state(), applied: bool) {
            let landing = Landing::new(&first, &seat, &now, &Facts::default(), applied);
            let mut after = now.refs.clone();
            for (name, id) in &landing.changes {
                let is_own = applied && first.branch().as_ref() == Some(name);
                prop_assert!(id.is_some() && (is_own || now.refs.get(name).is_none_or(|is| Some(is) == id.as_ref())), "{name:?}");
                after.insert(name.clone(), id.clone().unwrap());
            }
            for (name, id) in seat.refs.iter().filter(|(name, id)| first.refs.get(*name) != Some(id)) {
                prop_assert!(after.values().any(|kept| kept == id), "{name:?}");
            }
            if let (Some(name), Some(id), true) = (seat.branch(), seat.commit(), applied && seat.head != first.head) {
                let landed = landing.branch_for(&name, &seat.refs, &first, &now, &Facts::default());
                prop_assert!(landed.is_none_or(|landed| after.get(&landed) == Some(id)));
            }
        }
    }
}
