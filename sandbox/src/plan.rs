//! Settles a policy's overlaps into one ordered view. Pure, and free of any system's types.

use crate::raw_paths::{path, paths};
use crate::{
    Access, Concealment, Entry, Error, Exec, Hidden, Layout, Limits, Move, Origin, Policy, Source,
};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::ops::Bound;
use std::path::{Path, PathBuf};

/// A checked policy. Only [`Plan::new`] makes one, and it can only be read.
///
/// ```compile_fail
/// let mut plan = seatbox_sandbox::Plan::new(Default::default()).unwrap();
/// plan.exec = seatbox_sandbox::Exec::Any;
/// ```
#[cfg_attr(test, derive(Debug))]
pub struct Plan(pub(crate) PlanContents);

impl std::ops::Deref for Plan {
    type Target = PlanContents;

    fn deref(&self) -> &PlanContents {
        &self.0
    }
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(Debug))]
pub struct PlanContents {
    pub layout: Layout,
    #[serde(with = "path")]
    pub program: PathBuf,
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    #[serde(skip)]
    pub env_origins: BTreeMap<OsString, String>,
    /// Paths that no grant can show, and what each is.
    #[serde(skip)]
    pub sealed: Vec<(PathBuf, String)>,
    #[serde(with = "path")]
    pub cwd: PathBuf,
    /// Parents before children. The deepest entry above a path decides what is there.
    #[serde(with = "view")]
    pub view: BTreeMap<PathBuf, Entry>,
    /// Paths in writable trees that must not be renamed or removed, since a seat could then put
    /// something else in the place of what is covered or frozen beneath them.
    #[serde(with = "paths")]
    pub pinned: BTreeSet<PathBuf>,
    pub exec: Exec,
    pub has_gateway: bool,
    pub loopback: Vec<SocketAddr>,
    pub forwarded: Vec<SocketAddrV4>,
    pub gateway_login: Option<String>,
    pub published: Vec<u16>,
    pub preferences: Vec<String>,
    pub limits: Limits,
}

/// What the policy says of one path.
#[derive(Default)]
struct Claims {
    grant: Option<Entry>,
    stand_in: Option<Entry>,
    hidden: Option<Hidden>,
    frozen: Option<Origin>,
}

impl Plan {
    pub fn new(policy: Policy) -> Result<Self, Error> {
        check_grants(&policy)?;
        let mut claims = BTreeMap::<PathBuf, Claims>::new();
        for entry in policy.entries {
            let claim = claims.entry(entry.path.clone()).or_default();
            if !entry.in_place() {
                claim.stand_in = Some(entry);
            } else if claim.grant.as_ref().is_none_or(|grant| grant.access < entry.access) {
                claim.grant = Some(entry);
            }
        }
        let sealed =
            policy.hidden.iter().filter(|hidden| hidden.concealment == Concealment::Sealed);
        let sealed = sealed.map(|hidden| (hidden.path.clone(), hidden.what.clone())).collect();
        for hidden in policy.hidden {
            claims.entry(hidden.path.clone()).or_default().hidden.replace(hidden);
        }
        let mut links = Vec::new();
        for (found, why) in policy.frozen {
            links.extend(found.links.into_iter().map(|(at, _)| at));
            if found.exists {
                claims.entry(found.real).or_default().frozen = Some(why);
            }
        }

        let mut plan = PlanContents {
            layout: policy.layout,
            program: policy.program,
            argv: policy.argv,
            env: policy.env,
            env_origins: policy.env_origins,
            sealed,
            cwd: policy.cwd,
            view: BTreeMap::new(),
            pinned: BTreeSet::new(),
            exec: policy.exec,
            has_gateway: policy.has_gateway,
            loopback: policy.loopback,
            forwarded: policy.forwarded,
            gateway_login: policy.gateway_login,
            published: policy.published,
            preferences: policy.preferences,
            limits: policy.limits,
        };
        for (path, claim) in claims {
            if let Some(entry) = plan.settle(&path, claim) {
                plan.pin(path.parent().unwrap_or(&path));
                plan.view.insert(path, entry);
            }
        }
        links.iter().for_each(|link| plan.pin(link));
        policy.moved.iter().for_each(|moved| plan.relocate(moved));
        plan.add_scratch();
        plan.env.extend(policy.home.map(|home| ("HOME".into(), home.into())));
        Ok(Self(plan))
    }
}

impl PlanContents {
    /// The entry that decides what the program finds at `path`.
    pub fn entry_over(&self, path: &Path) -> Option<&Entry> {
        path.ancestors().find_map(|ancestor| self.view.get(ancestor))
    }

    /// The entries strictly beneath `path`, parents first.
    pub fn beneath<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Entry> {
        let later = self.view.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        later.map(|(_, entry)| entry).take_while(move |entry| entry.path.starts_with(path))
    }

    /// Each writable tree of the host's that has something in it to shield, with one such path.
    pub fn shielded(&self) -> impl Iterator<Item = (&Path, &Path)> {
        let trees = self.view.values().filter(|one| one.in_place() && one.access == Access::Write);
        trees.filter_map(|tree| {
            let pin = || self.pinned.iter().find(|pin| pin.starts_with(&tree.path));
            let inside = self.beneath(&tree.path).next().map(|entry| &entry.path).or_else(pin)?;
            Some((tree.path.as_path(), inside.as_path()))
        })
    }

    /// Where an entry's files really are, in a tier without mounts. A stand-in for one of the
    /// host's paths has none there: it only keeps that path from being read.
    pub(crate) fn real_path<'a>(&self, entry: &'a Entry) -> Option<&'a Path> {
        match &entry.source {
            Source::Host(real) => Some(real),
            Source::Link(_) => None,
            _ => entry.path.starts_with(&self.layout.private).then_some(&entry.path),
        }
    }

    /// Where the caller's listeners are in a network namespace, apart from the gateway's own.
    pub fn served(&self) -> BTreeSet<SocketAddrV4> {
        let local = |port| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
        let all = self.loopback.iter().map(|at| local(at.port())).chain(self.forwarded.clone());
        all.filter(|at| *at != local(self.layout.gateway)).collect()
    }

    /// Whether files under `entry` may be mapped as code.
    pub fn holds_code(&self, entry: &Entry) -> bool {
        match &self.exec {
            Exec::Any => true,
            Exec::Nothing => entry.access == Access::Run,
            Exec::Listed(_) => self.may_start(&entry.path),
        }
    }

    /// The path to start. That is the program's link, if it was named by one and may be a script,
    /// since some tell from that name what to do.
    pub(crate) fn program_as_named(&self) -> &Path {
        let leads_there = |name: &&Path| {
            *name != self.program
                && name.is_absolute()
                && name.canonicalize().is_ok_and(|real| real == self.program)
        };
        self.argv.first().map(Path::new).filter(leads_there).unwrap_or(&self.program)
    }

    /// Whether `path` is one of the programs that the plan names.
    pub fn may_start(&self, path: &Path) -> bool {
        path == self.program
            || matches!(&self.exec, Exec::Listed(others) if others.iter().any(|one| one == path))
    }

    /// The entry that `path` needs, given those above it.
    fn settle(&self, path: &Path, claim: Claims) -> Option<Entry> {
        let is_overlay = |above: &Entry| matches!(above.source, Source::Overlay { .. });
        let inherited = self.entry_over(path).filter(|above| above.in_place() || is_overlay(above));
        let inherited = inherited.map(|above| above.access);
        let entry = |source, access, origin| Entry { path: path.into(), source, access, origin };
        if let Some(stand_in) = claim.stand_in {
            let already_there = inherited.is_some() && matches!(stand_in.source, Source::Link(_));
            return (!already_there).then_some(stand_in);
        }
        let granted = claim.grant.as_ref().map(|grant| grant.access);
        if let (Some(hidden), None) = (claim.hidden, granted) {
            // Git passes over a device, where it would commit an empty file.
            let cover =
                if hidden.is_dir { Source::Empty } else { Source::Host("/dev/null".into()) };
            return inherited.map(|_| entry(cover, Access::Read, Origin::Hides(hidden.what)));
        }
        if let (Some(why), Some(Access::Write)) = (claim.frozen, inherited.max(granted)) {
            let access = if self.exec == Exec::Any { Access::Run } else { Access::Read };
            return Some(entry(Source::Host(path.into()), access, why));
        }
        // A program needs an entry of its own where the tree around it holds no code.
        let needed = granted > inherited || (self.exec != Exec::Any && self.may_start(path));
        claim.grant.filter(|_| needed)
    }

    /// Pins `path` and its ancestors, up to the writable tree that they lie in.
    fn pin(&mut self, path: &Path) {
        let tree = self.entry_over(path).filter(|tree| tree.in_place());
        if let Some(tree) = tree.filter(|tree| tree.access == Access::Write) {
            let inside = path.ancestors().take_while(|ancestor| *ancestor != tree.path);
            let inside: Vec<_> = inside.map(PathBuf::from).collect();
            self.pinned.extend(inside);
        }
    }

    fn relocate(&mut self, Move { from, to, kept }: &Move) {
        let is_kept = |path: &Path| kept.iter().any(|kept| path.starts_with(kept));
        let moved = |path: PathBuf| match path.strip_prefix(from) {
            Ok(rest) => {
                Some(to.join(rest).components().collect::<PathBuf>()).filter(|it| !is_kept(it))
            }
            Err(_) => (!path.starts_with(to) || is_kept(&path)).then_some(path),
        };
        for path in kept {
            // A wider grant may have shown it until now.
            if let Some(above) = self.entry_over(path).filter(|above| above.in_place()) {
                let source = Source::Host(path.clone());
                self.view
                    .insert(path.clone(), Entry { path: path.clone(), source, ..above.clone() });
            }
        }
        let entries = std::mem::take(&mut self.view).into_values();
        let entries = entries.filter_map(|it| Some(Entry { path: moved(it.path)?, ..it }));
        self.view = entries.map(|entry| (entry.path.clone(), entry)).collect();
        self.pinned = std::mem::take(&mut self.pinned).into_iter().filter_map(moved).collect();
        self.cwd = moved(self.cwd.clone()).unwrap_or(to.clone());
    }

    fn add_scratch(&mut self) {
        let (home, mounts) = (self.layout.home(), self.layout.tier.has_mounts());
        let temp = match mounts && !self.view.contains_key(Path::new("/tmp")) {
            true => "/tmp".into(),
            false => self.layout.private_temp(),
        };
        let lasting = (mounts && self.exec == Exec::Any).then(|| "/var/tmp".into());
        for path in [home.clone(), temp.clone()].into_iter().chain(lasting) {
            let (source, origin) = (Source::Empty, "private, and gone after the turn".into());
            if path.starts_with(&self.layout.private) || self.entry_over(&path).is_none() {
                self.view
                    .insert(path.clone(), Entry { path, source, access: Access::Write, origin });
            }
        }
        self.env.extend(
            [("HOME", home), ("TMPDIR", temp)].map(|(name, path)| (name.into(), path.into())),
        );
    }
}

/// Sends the view as its entries, each of which holds its own path.
mod view {
    use crate::Entry;
    use serde::{Deserialize, Deserializer, Serializer};

    type View = std::collections::BTreeMap<std::path::PathBuf, Entry>;

    pub fn serialize<S: Serializer>(view: &View, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(view.values())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<View, D::Error> {
        let entries = Vec::<Entry>::deserialize(from)?;
        Ok(entries.into_iter().map(|entry| (entry.path.clone(), entry)).collect())
    }
}

fn check_grants(policy: &Policy) -> Result<(), Error> {
    let granted = policy.entries.iter().filter_map(|entry| match &entry.source {
        Source::Overlay { lower, layer } => Some(lower).filter(|it| !it.starts_with(layer)),
        _ => entry.in_place().then_some(&entry.path),
    });
    for path in granted {
        let supplied = [Path::new("/proc"), Path::new("/dev"), &policy.layout.private]
            .iter()
            .any(|own| path.starts_with(own));
        let shared_memory = path.parent().is_some_and(|parent| parent.starts_with("/dev/shm"));
        // On a Mac this is a second name for all of the person's files.
        let data = Path::new("/System/Volumes/Data");
        let is_everything = path.parent().is_none() || data.starts_with(path);
        if is_everything || path.starts_with(data) || (supplied && !shared_memory) {
            return Err(Error::Reserved(path.clone()));
        }
        let exposed = policy.hidden.iter().find(|hidden| match hidden.concealment {
            Concealment::Unlisted => false,
            Concealment::Whole => *path == hidden.path,
            Concealment::Sealed => {
                let exempts = |tree: &PathBuf| {
                    path.starts_with(tree)
                        && tree.parent().is_some_and(|p| p.starts_with(&hidden.path))
                };
                path.starts_with(&hidden.path) && !policy.exempt.iter().any(exempts)
            }
        });
        if let Some(hidden) = exposed {
            return Err(Error::Concealed { path: path.clone(), what: hidden.what.clone() });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Resolved;
    use proptest::collection::vec;
    use proptest::prelude::*;

    fn real(path: impl Into<PathBuf>) -> Resolved {
        Resolved { real: path.into(), links: Vec::new(), exists: true }
    }

    fn any_path() -> impl Strategy<Value = PathBuf> {
        "(/[abc]){1,4}".prop_map(PathBuf::from)
    }

    fn any_grants() -> impl Strategy<Value = Vec<(PathBuf, Access)>> {
        let access = prop_oneof![Just(Access::Read), Just(Access::Run), Just(Access::Write)];
        vec((any_path(), access), 0..6)
    }

    fn granting(grants: &[(PathBuf, Access)]) -> Policy {
        let mut policy = Policy::default();
        grants.iter().for_each(|(path, access)| policy.show(&real(path), *access, "test"));
        policy
    }

    fn reach(plan: &Plan, path: &Path) -> Option<Access> {
        plan.entry_over(path).filter(|entry| entry.in_place()).map(|entry| entry.access)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default()
        })]

        #[test]
        fn a_path_has_the_widest_access_granted_above_it_and_no_more(
            grants in any_grants(), path in any_path(),
        ) {
            let above = grants.iter().filter(|(grant, _)| path.starts_with(grant));
            let plan = Plan::new(granting(&grants)).unwrap();
            prop_assert_eq!(reach(&plan, &path), above.map(|(_, access)| *access).max());
        }

        #[test]
        fn no_grant_shows_a_sealed_path_or_lets_it_be_moved(
            grants in any_grants(), sealed in any_path(), below in "([abc]/){0,2}",
        ) {
            let mut policy = granting(&grants);
            policy.hide(sealed.clone(), true, Concealment::Sealed, "a board");
            match Plan::new(policy) {
                Err(_) => prop_assert!(grants.iter().any(|(grant, _)| grant.starts_with(&sealed))),
                Ok(plan) => {
                    prop_assert_eq!(reach(&plan, &sealed.join(below)), None);
                    for ancestor in sealed.ancestors().skip(1) {
                        let held = plan.view.contains_key(ancestor) || plan.pinned.contains(ancestor);
                        prop_assert!(held || reach(&plan, ancestor) != Some(Access::Write));
                    }
                }
            }
        }

        #[test]
        fn a_frozen_path_is_never_writable_and_never_newly_shown(
            grants in any_grants(), frozen in any_path(),
        ) {
            let before = reach(&Plan::new(granting(&grants)).unwrap(), &frozen);
            let mut policy = granting(&grants);
            policy.frozen.push((real(&frozen), "a hook".into()));
            let after = reach(&Plan::new(policy).unwrap(), &frozen);
            prop_assert!(after < Some(Access::Write) && after.is_some() == before.is_some());
        }

        #[test]
        fn nothing_writable_holds_code_unless_any_program_may_start(grants in any_grants()) {
            let plan = Plan::new(granting(&grants)).unwrap();
            prop_assert!(plan.view.values().all(|e| e.access != Access::Write || !plan.holds_code(e)));
        }
    }

    #[test]
    fn only_the_exempt_tree_inside_a_sealed_path_can_be_granted() {
        let attempt = |grant: &str, exempt: &str| {
            let mut policy = granting(&[(grant.into(), Access::Write)]);
            policy.hide("/state".into(), true, Concealment::Sealed, "a board");
            policy.exempt.push(exempt.into());
            Plan::new(policy).is_ok()
        };
        assert!(attempt("/state/work/1", "/state/work/1"));
        assert!(!attempt("/state/work", "/state/work/1"));
        assert!(!attempt("/state", "/state"));
        assert!(!attempt("/state/board", "/"));
    }

    #[test]
    fn the_root_and_the_kernels_trees_cannot_be_granted() {
        for path in ["/", "/proc/1", "/dev", "/dev/pts", "/dev/shm", "/seat/home", "/System"] {
            let refused = Plan::new(granting(&[(path.into(), Access::Read)]));
            assert!(matches!(refused, Err(Error::Reserved(_))), "{path}");
        }
    }
}
