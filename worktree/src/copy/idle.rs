//! Keeps a large copy between turns, so that the next has only to update it.

use super::node::Node;
use sandbox::scratch::{self, remove_tree};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

/// A copy whose manifest is smaller is soon made again. This is about 500 files.
const LEAST_MANIFEST: u64 = 48 << 10;
const ENDING: &str = "idle";

/// What a kept copy held when it was last filled, and when that began.
pub struct Earlier {
    pub first: Node,
    pub began: Duration,
}

fn place_of(base: &Path, real: &Path) -> PathBuf {
    base.join(policy::short_name(real)).with_extension(ENDING)
}

/// Moves `copy`, of `real`, and its `manifest` out of their `place`. If a turn beside this one has
/// left its own, that one stays.
pub fn keep(place: &Path, real: &Path, copy: &Path, manifest: &Path) -> io::Result<()> {
    if manifest.metadata()?.len() < LEAST_MANIFEST {
        return Ok(());
    }
    let draft = place.join(ENDING);
    fs::create_dir(&draft)?;
    fs::rename(copy, draft.join("tree"))?;
    fs::hard_link(manifest, draft.join("manifest"))?;
    std::os::unix::fs::symlink(real, draft.join("of"))?;
    fs::rename(draft, place_of(&place.with_file_name(""), real))
}

/// Moves the kept copy of `real`, if there is one, to `copy` in a new `place`.
pub fn take(place: &Path, real: &Path, copy: &Path) -> Option<Earlier> {
    let taken = place.join("taken");
    fs::rename(place_of(&place.with_file_name(""), real), &taken).ok()?;
    let manifest = taken.join("manifest");
    let began =
        manifest.metadata().ok()?.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
    let first = postcard::from_bytes(&fs::read(manifest).ok()?).ok()?;
    fs::create_dir_all(copy.with_file_name(""))
        .and_then(|()| fs::rename(taken.join("tree"), copy))
        .ok()?;
    Some(Earlier { first, began })
}

/// Each kept copy, with the directory that it is of.
pub fn copies() -> Vec<(PathBuf, PathBuf)> {
    // Only this base is known to be the user's own.
    let listed = scratch::base().ok().and_then(|base| base.join("copies").read_dir().ok());
    let places = listed.into_iter().flatten().flatten().map(|entry| entry.path());
    let places = places.filter(|place| place.extension() == Some(ENDING.as_ref()));
    places
        .filter_map(|place| Some((fs::read_link(place.join("of")).ok()?, place)))
        .map(|(of, place)| (place, of))
        .collect()
}

/// What resists is removed by a later `gc`.
pub fn discard(real: &Path) {
    copies().iter().filter(|(_, of)| of == real).for_each(|(place, _)| drop(remove_tree(place)));
}
