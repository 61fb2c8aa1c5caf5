//! What a git directory says at one moment, apart from its index: the real one as the host's git
//! reports it, and the seat's as files. The seat's is hostile text.

use crate::git::{Git, Running, fields, object_id, path_of, split_at};
use crate::git_files::{read, write};
use crate::unfinished::Unfinished;
use anyhow::{Context, Result, ensure};
use policy::GitDirs;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

const MAX_LOOSE: usize = 100_000;
const MAX_STASHES: usize = 10_000;
pub const STASH: &str = "refs/stash";

/// Object ids by the ref's full name.
pub type Refs = BTreeMap<OsString, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Head {
    /// A ref's full name. It need not have a commit yet.
    On(OsString),
    Detached(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stash {
    pub id: String,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct State {
    pub head: Head,
    /// All but the stash.
    pub refs: Refs,
    /// Newest first.
    pub stashes: Vec<Stash>,
    pub unfinished: Unfinished,
}

/// The host's git, at work on [`State`].
pub struct Asking(Running);

impl Asking {
    pub fn start(git: &Git) -> Result<Self> {
        let format = "--format=%(objectname) %(refname)%(if)%(HEAD)%(then)%0a* %(refname)%(end)";
        git.start(&["for-each-ref", format]).map(Self)
    }

    pub fn finish(self, git: &Git, dirs: &GitDirs) -> Result<State> {
        let listed = self.0.finish()?;
        let (marked, all): (Vec<_>, Vec<_>) =
            listed.split_inclusive(|byte| *byte == b'\n').partition(|line| line.starts_with(b"* "));
        let mut refs = packed(&all.concat());
        // No ref is marked where HEAD is detached, or its branch has no commit.
        let name = marked.first().map(|line| Ok(line[2..].to_vec()));
        let head = match name.unwrap_or_else(|| git.output(&["symbolic-ref", "--quiet", "HEAD"])) {
            Ok(name) => Head::On(path_of(name.trim_ascii()).into()),
            Err(_) => Head::Detached(git.object("HEAD").context("git cannot read HEAD")?),
        };
        let stashes = refs.remove(OsStr::new(STASH)).map(|_| stashes_of(git)).transpose()?;
        let unfinished = Unfinished::of_the_host(git, dirs)?;
        Ok(State { head, refs, stashes: stashes.unwrap_or_default(), unfinished })
    }
}

pub fn stashes_of(git: &Git) -> Result<Vec<Stash>> {
    let listed =
        git.output(&["log", "-g", "-z", "--no-show-signature", "--format=%H %gs", STASH, "--"])?;
    Ok(fields(&listed).filter_map(|line| Stash::new(split_at(line, b' '))).collect())
}

impl Stash {
    fn new((id, message): (&[u8], &[u8])) -> Option<Self> {
        let message = policy::text::clipped(&String::from_utf8_lossy(message), 10_000);
        Some(Self { id: object_id(id)?.into(), message: message.replace(char::is_control, " ") })
    }
}

impl State {
    /// The commit that is checked out.
    pub fn commit(&self) -> Option<&String> {
        match &self.head {
            Head::On(name) => self.refs.get(name),
            Head::Detached(id) => Some(id),
        }
    }

    /// The branch that is checked out, or that a rebase will return to.
    pub fn branch(&self) -> Option<OsString> {
        match &self.head {
            Head::On(name) => Some(name.clone()),
            Head::Detached(_) => self.unfinished.rebased_branch(),
        }
    }

    /// As a `packed-refs` file.
    pub fn listing(&self) -> Vec<u8> {
        let mut listing = b"# pack-refs with: sorted \n".to_vec();
        for (name, id) in &self.refs {
            [id.as_bytes(), b" ", name.as_encoded_bytes(), b"\n"]
                .iter()
                .for_each(|part| listing.extend(*part));
        }
        listing
    }

    /// Writes all but the refs into the git directory `to`.
    pub fn write(&self, to: &Path) -> std::io::Result<()> {
        let mut files = vec![match &self.head {
            Head::On(name) => ("HEAD".into(), [b"ref: ", name.as_encoded_bytes(), b"\n"].concat()),
            Head::Detached(id) => ("HEAD".into(), format!("{id}\n").into()),
        }];
        if let Some(newest) = self.stashes.first() {
            let (mut log, mut before) = (String::new(), &"0".repeat(newest.id.len()));
            let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            for Stash { id, message } in self.stashes.iter().rev() {
                log += &format!("{before} {id} stash <stash> {now} +0000\t{message}\n");
                before = id;
            }
            files.push((STASH.into(), format!("{}\n", newest.id).into()));
            files.push((Path::new("logs").join(STASH), log.into()));
        }
        files.extend(self.unfinished.0.clone());
        files
            .into_iter()
            .try_for_each(|(name, bytes): (PathBuf, Vec<u8>)| write(&to.join(name), &bytes))
    }

    /// The stashes and unfinished work in the git directory `from`, with this `head` and `refs`.
    pub fn with_files(from: &Path, head: Head, mut refs: Refs) -> Result<Self> {
        let newest = refs.remove(OsStr::new(STASH));
        // Each line of the log is "OLD NEW NAME TIME<tab>MESSAGE".
        let log = read(from, Path::new("logs").join(STASH));
        let lines = log.rsplit(|byte| *byte == b'\n');
        let entries =
            lines.map(|line| (split_at(split_at(line, b' ').1, b' ').0, split_at(line, b'\t').1));
        let mut stashes: Vec<_> = entries.filter_map(Stash::new).collect();
        if let Some(id) = newest.filter(|id| stashes.first().is_none_or(|stash| stash.id != *id)) {
            stashes.insert(0, Stash { id, message: "a stash".into() });
        }
        ensure!(stashes.len() <= MAX_STASHES, "there are over {MAX_STASHES} stashes");
        Ok(Self { head, refs, stashes, unfinished: Unfinished::in_files(from) })
    }

    /// What a seat left in its git directory, which has been made plain.
    pub fn of_the_seat(private: &Path) -> Result<Self> {
        let mut refs = packed(&read(private, "packed-refs"));
        let (mut pending, mut seen) = (vec![PathBuf::from("refs")], 0);
        while let Some(name) = pending.pop() {
            seen += 1;
            ensure!(seen <= MAX_LOOSE, "the seat made over {MAX_LOOSE} refs");
            match private.join(&name).symlink_metadata() {
                Ok(found) if found.is_dir() => {
                    for entry in private.join(&name).read_dir()? {
                        pending.push(name.join(entry?.file_name()));
                    }
                }
                Ok(found) if found.len() < 100 && name.extension() != Some("lock".as_ref()) => {
                    refs.extend(
                        object_id(&read(private, &name)).map(|id| (name.clone().into(), id.into())),
                    );
                }
                _ => {}
            }
        }
        let text = read(private, "HEAD");
        let head = match text.strip_prefix(b"ref: ") {
            Some(name) => Head::On(path_of(name.trim_ascii()).into()),
            None => Head::Detached(object_id(&text).context("its HEAD names nothing")?.into()),
        };
        ensure!(!private.join("reftable").exists(), "its refs were moved to another format");
        Self::with_files(private, head, refs)
    }
}

pub fn packed(listing: &[u8]) -> Refs {
    let lines = listing.split(|byte| *byte == b'\n').map(|line| split_at(line, b' '));
    lines
        .filter_map(|(id, name)| Some((path_of(name).into(), object_id(id)?.to_ascii_lowercase())))
        .collect()
}

/// Whether git takes `name` for a ref, and it is safe in a message.
pub fn is_well_formed(name: &OsStr) -> bool {
    let Some(name) = name.to_str() else { return false };
    let plain = |part: &str| {
        (1..200).contains(&part.len()) && !part.starts_with(['.', '-']) && !part.ends_with(".lock")
    };
    name.starts_with("refs/")
        && name.len() < 600
        && name.split('/').all(plain)
        && policy::text::line(name) == name
        && !name.contains([' ', '~', '^', ':', '?', '*', '[', '\\'])
        && !["..", "@{"].iter().any(|part| name.contains(part))
        && !name.ends_with('.')
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 300, ..Default::default()
        })]

        #[test]
        fn git_takes_every_name_that_is_well_formed(name in r"refs/(a|b|é|/|\.|\.lock|@|\{|[ ~^:?*\[\\\n-]){1,4}") {
            let checked = std::process::Command::new("git").env_clear().args(["check-ref-format", &name]).status();
            prop_assert!(checked.unwrap().success() || !is_well_formed(name.as_ref()));
        }
    }
}
