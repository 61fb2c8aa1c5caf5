//! A private copy of the seat's directory, for the tiers that have no mounts.
//!
//! There nothing inside a writable tree can be covered, and no file can stand in for another. So
//! the plan's view of the directory is built on disk, the seat works in that, and what it changed
//! where it may write is brought back afterwards. The real directory is closed to an execute seat,
//! so that an absolute path into it fails, and never gives files as they were before the turn.

mod back;
mod fill;
pub(super) mod idle;
pub(super) mod node;
mod progress;
mod repoint;

pub use fill::Filler;

use crate::held::{Guard, Keeping};
use crate::private::{GIVEN_INDEX, copy_with_time};
use crate::{Copy, Journal, index};
use anyhow::{Context, Result, ensure};
use node::Node;
use policy::{Capability, Places, text};
use sandbox::scratch::remove_tree;
use sandbox::{Access, Entry, Plan, Policy, Source, Tier};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Says which journal a copy belongs to, and what each of its files was at first.
const MANIFEST: &str = "manifest";

impl Copy {
    /// Makes a copy of `top` if the policy needs one. For a `review` it is only named.
    pub fn make(
        policy: &Policy,
        top: &Path,
        capability: Capability,
        journal: &mut Journal,
        review: bool,
    ) -> Result<Option<Self>> {
        let is_shown =
            policy.cwd.starts_with(top) && !policy.cwd.starts_with(&policy.layout.private);
        if policy.layout.tier.has_mounts() || !is_shown {
            return Ok(None);
        }
        let plan = Plan::new(policy.clone())?;
        let outlived = plan.layout.tier == Tier::Seatbelt;
        let within = || plan.view.get(top).into_iter().chain(plan.beneath(top));
        // What is only withheld needs no copy, and neither does git for a seat that cannot run it.
        let is_replaced = |entry: &Entry| {
            let of_git = entry.path.iter().any(|name| name == ".git");
            !(entry.in_place() || entry.hides() || matches!(entry.source, Source::Link(_)))
                && (capability == Capability::Execute || !of_git)
        };
        let needed = within()
            .any(|entry| is_replaced(entry) || (outlived && entry.access == Access::Write))
            || journal
                .entry
                .guard
                .iter()
                .flat_map(Guard::protected)
                .any(|path| path.starts_with(top))
            || plan.shielded().any(|(tree, _)| tree.starts_with(top));
        if !needed {
            return Ok(None);
        }
        // Sessions and build tools remember a path, so a directory gets the same one when it can.
        // A survivor of an earlier turn would still be allowed that one.
        let id = sandbox::random_token();
        let name = policy::short_name(top) + if outlived && !review { &id[..8] } else { "" };
        let mut place = plan.layout.private.with_file_name("copies").join(&name);
        let near =
            policy.entries.iter().filter(|entry| matches!(entry.origin, sandbox::Origin::Flag(_)));
        let shared = near.filter_map(|entry| {
            top.ancestors().skip(1).find(|above| entry.path.starts_with(above))
        });
        let anchor = shared.min().or(top.parent()).unwrap_or(top);
        let named = |place: &Path| Self {
            real: top.into(),
            anchor: anchor.into(),
            place: place.into(),
            id,
            outlived,
            pnpm_store: crate::caches::pnpm_store(&journal.places, &plan.layout),
        };
        if review {
            return Ok(Some(named(&place)));
        }
        fs::create_dir_all(place.with_file_name(""))?;
        let mut attempt = 1;
        while let Err(error) = fs::create_dir(&place) {
            ensure!(error.kind() == io::ErrorKind::AlreadyExists, "cannot make {place:?}: {error}");
            attempt += 1;
            place.set_file_name(format!("{name}-{attempt}"));
        }
        let copy = named(&place);
        fs::write(copy.place.join(&copy.id), "")?;
        journal.entry.copy = Some(copy.clone());
        journal.save()?;
        let failed = || {
            format!(
                "cannot copy {top:?} to {:?}. Free some space there, or mend this",
                copy.place.0
            )
        };
        let (began, earlier) =
            (std::time::SystemTime::now(), idle::take(&copy.place, top, &copy.top()));
        let store = copy.pnpm_store.as_ref().map(|[hosts, seats]| (&**hosts, &**seats));
        let first =
            fill::fill(&plan, top, &copy.top(), store, earlier.as_ref()).with_context(failed)?;
        copy.link_neighbours(&plan).with_context(failed)?;
        if let Some(digits) = journal.entry.checkout.as_ref().map(|checkout| checkout.digits()) {
            restamp_index(&first, &journal.directory()?, digits).with_context(failed)?;
        }
        // With no manifest nothing is brought back, so it appears whole or not at all.
        fs::write(copy.place.join(&copy.id), postcard::to_vec(&first)?)
            .and_then(|()| fs::File::open(copy.place.join(&copy.id))?.set_modified(began))
            .and_then(|()| fs::hard_link(copy.place.join(&copy.id), copy.place.join(MANIFEST)))
            .with_context(failed)?;
        // The process ends with the turn, and freeing a large tree's nodes takes as long as a walk.
        std::mem::forget((first, earlier));
        Ok(Some(copy))
    }

    pub fn redirect(&self) -> policy::Redirect {
        policy::Redirect { real: self.real.0.clone(), copy: self.top() }
    }

    fn top(&self) -> PathBuf {
        self.standing_for(&self.real)
    }

    /// Whether the seat saw `path` only in this copy.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        path.starts_with(&*self.real)
    }

    fn standing_for(&self, real: &Path) -> PathBuf {
        self.place.join("in").join(real.strip_prefix(&*self.anchor).unwrap_or(real))
    }

    /// Keeps a relative path such as `../library` leading to what was granted.
    fn link_neighbours(&self, plan: &Plan) -> io::Result<()> {
        let above =
            self.real.ancestors().skip(1).take_while(|above| above.starts_with(&*self.anchor));
        for path in above.flat_map(Path::read_dir).flatten().flatten().map(|entry| entry.path()) {
            let mut entries = plan.entry_over(&path).into_iter().chain(plan.beneath(&path));
            if !self.real.starts_with(&path) && entries.any(Entry::in_place) {
                std::os::unix::fs::symlink(&path, self.standing_for(&path))?;
            }
        }
        Ok(())
    }

    /// Updates the real directory. It can be repeated after a failure. `base` gives a real file as
    /// it was before the turn, and `kept` takes the seat's versions of files that are in use.
    pub(crate) fn bring_back(
        &self,
        places: &Places,
        keeping: Option<&mut Keeping>,
        base: &dyn Fn(&Path) -> Option<Vec<u8>>,
        kept: &Path,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        if !self.place.join(&self.id).exists() {
            return Ok(());
        }
        let manifest = self.place.join(MANIFEST);
        if manifest.exists() {
            let first: Node = postcard::from_bytes(&fs::read(&manifest)?)?;
            let guard = keeping.as_ref().map(|keeping| keeping.guard());
            let roots =
                keeping.map(|keeping| keeping.copy(places, &self.real, &self.top())).transpose()?;
            let is_held = |path: &Path, kind| {
                guard.is_some_and(|guard| {
                    guard.stays_behind(path, kind, roots.as_deref().unwrap_or_default())
                })
            };
            let terms = back::Terms {
                may_move: !self.outlived,
                pnpm_store: self.pnpm_store.as_ref().map(|[hosts, seats]| (&**seats, &**hosts)),
                draft: format!(".seatbox-{}", self.id),
                is_held: &is_held,
                base,
                kept,
            };
            let report =
                back::bring_back(&first, &self.top(), &self.real, &terms).with_context(|| {
                    format!(
                        "cannot update {:?} from the seat's copy in {:?}",
                        self.real.0,
                        self.top()
                    )
                })?;
            let elsewhere = format!(
                "The seat's versions are in {}. These are in use, so they stay as they are:",
                policy::shell_word(kept)
            );
            for (paths, text) in [
                (
                    report.aside,
                    "you and the seat changed the same part of a file. Yours stays, and the seat's is",
                ),
                (
                    report.contested,
                    "one of you removed a file that the other changed, and it is kept:",
                ),
                (
                    report.in_use,
                    if kept.exists() {
                        &elsewhere
                    } else {
                        "these are in use, so they are not removed:"
                    },
                ),
                (report.dropped, "the seat may not change these, so they stay as they were:"),
            ] {
                notes
                    .extend((!paths.is_empty()).then(|| format!("{text} {}", text::listed(paths))));
            }
            // From here on a missing file must not be taken for one that the seat removed.
            fs::remove_file(manifest)?;
            // A survivor could change the next turn's files. If it is not kept, it is made again.
            if !self.outlived && report.linked.iter().all(|file| fs::remove_file(file).is_ok()) {
                let _ =
                    idle::keep(&self.place, &self.real, &self.top(), &self.place.join(&self.id));
            }
        }
        remove_tree(&self.place.join("in"))?;
        Ok(remove_tree(&self.place)?)
    }
}

/// Has the seat's index in `place` know each copied file that the person's index knew. Else git
/// would read them all again.
fn restamp_index(first: &Node, place: &Path, digits: usize) -> io::Result<()> {
    let file = place.join("git/index");
    let Ok(found) = file.metadata() else { return Ok(()) };
    let update = |path: &Path, stat| {
        let node =
            path.iter().try_fold(first, |node, name| node.children.get(name.as_encoded_bytes()));
        let stamps = node.and_then(|node| node.real.zip(node.copy));
        let known = stamps
            .filter(|(real, copy)| real.as_recorded(stat) == stat && real.is_the_twin_of(copy));
        known.map_or(stat, |(_, copy)| copy.as_recorded(stat))
    };
    if let Some(index) = index::restamp(fs::read(&file)?, digits / 2, update) {
        fs::write(&file, index)?;
        fs::File::open(&file)?.set_modified(found.modified()?)?;
        copy_with_time(&file, &place.join(GIVEN_INDEX))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeMap;
    use std::os::unix::fs::{PermissionsExt, symlink};

    /// What to do, to which path, and a second path for those that need one.
    type Edit = (u8, String, String);

    fn edits() -> impl Strategy<Value = Vec<Edit>> {
        prop::collection::vec((0..7u8, "[ab](/[ab]){0,2}", "[ab](/[ab]){0,2}"), 0..10)
    }

    fn apply(top: &Path, edits: &[Edit], author: &str) {
        for (number, (what, first, second)) in edits.iter().enumerate() {
            let path = top.join(first);
            let _ = match what {
                0 | 1 => fs::create_dir_all(path.with_file_name(""))
                    .and_then(|()| fs::write(&path, author.repeat(number + 1))),
                2 => fs::create_dir_all(&path),
                3 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
                4 => fs::rename(&path, top.join(second)),
                5 => symlink(format!("nowhere/{second}"), &path),
                _ => fs::set_permissions(&path, fs::Permissions::from_mode(0o750)),
            };
        }
    }

    fn listing(top: &Path) -> BTreeMap<PathBuf, (u32, String)> {
        let paths = ignore::WalkBuilder::new(top).standard_filters(false).build().flatten();
        let describe = |entry: ignore::DirEntry| {
            let text = fs::read_link(entry.path()).map(|to| to.display().to_string());
            let text = text.or_else(|_| fs::read_to_string(entry.path())).unwrap_or_default();
            let mode = entry.metadata().unwrap().permissions().mode();
            (entry.path().strip_prefix(top).unwrap().into(), (mode, text))
        };
        paths.map(describe).collect()
    }

    /// Returns the real tree at the end, a twin with the seat's edits alone, and the person's tree.
    fn turn(
        before: &[Edit],
        seats: &[Edit],
        persons: &[Edit],
        may_move: bool,
    ) -> [BTreeMap<PathBuf, (u32, String)>; 3] {
        let scratch = tempfile::tempdir().unwrap();
        let [real, copy, twin] = ["real/w", "copy/w", "twin"]
            .map(|name| scratch.path().canonicalize().unwrap().join(name));
        for top in [&real, &twin] {
            fs::create_dir_all(top).unwrap();
            apply(top, before, "first");
        }
        let mut policy = Policy::default();
        policy.put(&real, Source::Host(real.clone()), Access::Write, "test");
        let first = fill::fill(&Plan::new(policy).unwrap(), &real, &copy, None, None).unwrap();
        [&copy, &twin].iter().for_each(|top| apply(top, seats, "seat"));
        apply(&real, persons, "the person");
        let of_person = listing(&real);
        for _again_as_after_a_crash in 0..if persons.is_empty() { 2 } else { 1 } {
            let terms = back::Terms {
                may_move,
                draft: ".draft".into(),
                pnpm_store: None,
                is_held: &|_, _| false,
                base: &|_| None,
                kept: scratch.path(),
            };
            back::bring_back(&first, &copy, &real, &terms).unwrap();
        }
        [listing(&real), listing(&twin), of_person]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 600, ..Default::default()
        })]

        #[test]
        fn the_real_tree_ends_as_if_the_seat_had_worked_there(before in edits(), seats in edits(), may_move: bool) {
            let [real, twin, _] = turn(&before, &seats, &[], may_move);
            prop_assert_eq!(real, twin);
        }

        #[test]
        fn a_kept_copy_ends_as_a_new_one_would(before in edits(), seats in edits(), persons in edits()) {
            let scratch = tempfile::tempdir().unwrap();
            let [real, copy] = ["real/w", "copy/w"].map(|name| scratch.path().canonicalize().unwrap().join(name));
            fs::create_dir_all(&real).unwrap();
            apply(&real, &before, "first");
            let mut policy = Policy::default();
            policy.put(&real, Source::Host(real.clone()), Access::Write, "test");
            let plan = Plan::new(policy).unwrap();
            let first = fill::fill(&plan, &real, &copy, None, None).unwrap();
            apply(&copy, &seats, "seat");
            apply(&real, &persons, "the person");
            let earlier = idle::Earlier { first, began: std::time::UNIX_EPOCH.elapsed().unwrap() };
            fill::fill(&plan, &real, &copy, None, Some(&earlier)).unwrap();
            prop_assert_eq!(listing(&copy), listing(&real));
        }

        #[test]
        fn nothing_that_either_wrote_is_lost(before in edits(), seats in edits(), persons in edits(), may_move: bool) {
            let [real, twin, of_person] = turn(&before, &seats, &persons, may_move);
            for (path, found) in of_person.iter().filter(|(_, (_, text))| text.contains("person")) {
                prop_assert_eq!(real.get(path), Some(found));
            }
            for (_, text) in twin.values().filter(|(_, text)| text.contains("seat")) {
                prop_assert!(real.values().any(|(_, kept)| kept == text), "{text} in {real:?}");
            }
        }
    }
}
