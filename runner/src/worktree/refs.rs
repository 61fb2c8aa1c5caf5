//! The refs that a seat starts with, and those that it left. The second kind is hostile text.

use super::git::{Git, Running, split_at};
use super::path_of;
use adapters::OsText;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const MAX_FILE: u64 = 256 << 20;
const MAX_LOOSE: usize = 100_000;

pub type Refs = BTreeMap<PathBuf, String>;

pub fn start_listing(git: &Git) -> Result<[Running; 2]> {
    Ok([
        git.start(&["for-each-ref", "--format=%(objectname) %(refname)"])?,
        git.start(&["symbolic-ref", "--quiet", "HEAD"])?,
    ])
}

/// The real refs as a `packed-refs` file, the ref that is checked out, and where that points.
pub fn finish_listing(
    git: &Git,
    [all, head]: [Running; 2],
) -> Result<(Vec<u8>, OsText, Option<String>)> {
    let all = all.finish()?;
    let lines =
        all.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.ends_with(b" refs/stash\n"));
    let listing =
        [&b"# pack-refs with: sorted \n"[..]].into_iter().chain(lines).collect::<Vec<_>>().concat();
    let Ok(head) = head.finish() else { return Ok((listing, "HEAD".into(), git.object("HEAD"))) };
    let head = path_of(head.trim_ascii());
    let old = packed(&listing)
        .find(|(name, _)| name.as_os_str() == head.as_os_str())
        .map(|(_, id)| id.into());
    Ok((listing, head.into(), old))
}

pub fn object_id(text: &[u8]) -> Option<&str> {
    let id = str::from_utf8(text.trim_ascii()).ok()?;
    (matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

fn packed(listing: &[u8]) -> impl Iterator<Item = (&Path, &str)> {
    let lines = listing.split(|byte| *byte == b'\n').map(|line| split_at(line, b' '));
    lines.filter_map(|(id, name)| Some((path_of(name), object_id(id)?)))
}

/// A file of a tree that has been made plain, or nothing.
pub fn read(top: &Path, name: impl AsRef<Path>) -> Vec<u8> {
    let path = top.join(name);
    let small = path.metadata().is_ok_and(|found| found.len() <= MAX_FILE);
    small.then(|| fs::read(path).ok()).flatten().unwrap_or_default()
}

/// Every ref of the private git directory that differs from the `first` listing, with each stash,
/// and `HEAD` if that is detached.
pub fn changed(private: &Path, first: &[u8]) -> Result<Refs> {
    let mut refs = Refs::new();
    let listing = read(private, "packed-refs");
    if listing != first {
        refs.extend(packed(&listing).map(|(name, id)| (name.into(), id.into())));
    }
    let (mut pending, mut seen) = (vec![PathBuf::from("refs"), "HEAD".into()], 0);
    while let Some(name) = pending.pop() {
        seen += 1;
        ensure!(seen <= MAX_LOOSE, "the seat made over {MAX_LOOSE} refs");
        match private.join(&name).symlink_metadata() {
            Ok(found) if found.is_dir() => pending.extend(
                private
                    .join(&name)
                    .read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| name.join(entry.file_name())),
            ),
            Ok(found) if found.len() < 100 && name.extension() != Some("lock".as_ref()) => {
                refs.extend(object_id(&read(private, &name)).map(|id| (name.clone(), id.into())));
            }
            _ => {}
        }
    }
    // The newest stash is a ref, and the others are only lines of its log: "OLD NEW ...".
    let log = read(private, "logs/refs/stash");
    let stashes = log
        .rsplit(|byte| *byte == b'\n')
        .filter_map(|line| object_id(split_at(split_at(line, b' ').1, b' ').0));
    refs.extend(
        stashes
            .enumerate()
            .skip(1)
            .take(1000)
            .map(|(at, id)| (format!("refs/stashes/{at}").into(), id.into())),
    );
    // Commits that were made on a detached HEAD and then left have no ref at all.
    let log = read(private, "logs/HEAD");
    let moves: Vec<_> = log
        .split(|byte| *byte == b'\n')
        .map(|line| (split_at(line, b' ').0, split_at(line, b'\t').1))
        .collect();
    for (at, pair) in moves.windows(2).enumerate() {
        let left = [b"checkout: moving from ", pair[1].0].concat();
        if pair[1].1.starts_with(&left) && !pair[0].1.starts_with(b"checkout:") {
            refs.extend(
                object_id(pair[1].0).map(|id| (format!("refs/left/{at}").into(), id.into())),
            );
        }
    }
    for name in ["rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"] {
        refs.extend(
            object_id(&read(private, name)).map(|id| ("refs/stashes/auto".into(), id.into())),
        );
    }
    for (name, id) in packed(first) {
        if refs.get(name).is_some_and(|now| now == id) {
            refs.remove(name);
        }
    }
    Ok(refs)
}

/// A name that is safe in a bundle and a message, for one that a seat chose.
pub fn kept_name(name: &Path, at: usize) -> String {
    let plain = |part: &str| {
        part.starts_with(|c: char| c.is_alphanumeric())
            && part.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
            && !part.contains("..")
            && !part.ends_with('.')
            && !part.ends_with(".lock")
    };
    match name.to_str() {
        Some("HEAD") => "refs/detached".into(),
        Some(name)
            if name.starts_with("refs/") && name.len() < 200 && name.split('/').all(plain) =>
        {
            name.into()
        }
        _ => format!("refs/unnamed/{at}"),
    }
}
