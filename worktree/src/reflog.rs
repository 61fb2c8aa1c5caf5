//! Reflogs: a seat starts with the person's, and what it adds to them is added to the real ones.

use crate::git::{any_id, is_null, split_at};
use crate::git_files::{read, write};
use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

/// The message of the import's own entries, which the seat's replace.
pub const MARK: &str = "seatbox: import";

fn lines(log: &[u8]) -> impl Iterator<Item = &[u8]> {
    log.split_inclusive(|byte| *byte == b'\n')
}

/// `log` without the name and password of any URL, which `git pull URL` records.
pub fn without_credentials(log: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(log.len());
    for word in log.split_inclusive(u8::is_ascii_whitespace) {
        let start = word.windows(3).position(|part| part == b"://").map(|at| at + 3);
        match start.zip(word.iter().rposition(|byte| *byte == b'@')) {
            Some((start, at)) if start <= at => {
                kept.extend([&word[..start], &word[at + 1..]].concat())
            }
            _ => kept.extend(word),
        }
    }
    kept
}

/// One move of a ref.
pub struct Entry {
    pub old: String,
    pub new: String,
    /// "NAME <EMAIL> TIME ZONE".
    who: String,
    pub message: String,
}

impl Entry {
    fn parse(line: &[u8]) -> Option<Self> {
        let (front, message) = split_at(line.trim_ascii_end(), b'\t');
        let (old, rest) = split_at(front, b' ');
        let (new, who) = split_at(rest, b' ');
        let text = |bytes| {
            policy::text::clipped(&String::from_utf8_lossy(bytes), 2000)
                .replace(char::is_control, " ")
        };
        Some(Self {
            old: any_id(old)?.into(),
            new: any_id(new)?.into(),
            who: text(who),
            message: text(message),
        })
    }

    pub fn by_seatbox(old: &str, new: &str, message: &str) -> Self {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let who = format!("seatbox <seat@seatbox.invalid> {now} +0000");
        Self { old: old.into(), new: new.into(), who, message: message.into() }
    }

    pub fn ids(&self) -> impl Iterator<Item = &String> {
        [&self.old, &self.new].into_iter().filter(|id| !is_null(id))
    }
}

/// What the log of `name` in the git directory `private` has, and that in `first` has not.
pub fn added(first: &Path, private: &Path, name: &Path) -> Vec<Entry> {
    let [first, last] = [first, private].map(|git_dir| read(&git_dir.join("logs"), name));
    match last.strip_prefix(&first[..]) {
        Some(rest) => lines(rest).filter_map(Entry::parse).collect(),
        // `git gc` has removed old entries.
        None => {
            let known: HashSet<_> = lines(&first).collect();
            lines(&last).filter(|line| !known.contains(line)).filter_map(Entry::parse).collect()
        }
    }
}

/// Puts `entries` in the place of the import's own, in the log of `name`.
pub fn splice(git_dir: &Path, name: &Path, entries: &[Entry]) -> io::Result<()> {
    let path = git_dir.join("logs").join(name);
    let log = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        log => log?,
    };
    let line = |Entry { old, new, who, message }: &Entry| format!("{old} {new} {who}\t{message}\n");
    let added: String = entries.iter().map(line).collect();
    let ours = format!("\t{MARK}\n");
    let kept = lines(&log).collect::<Vec<_>>();
    let kept = kept
        [..kept.iter().rposition(|line| !line.ends_with(ours.as_bytes())).map_or(0, |at| at + 1)]
        .concat();
    if added.is_empty() {
        return Ok(());
    }
    if log.is_empty() {
        return write(&path, added.as_bytes());
    }
    let mut draft = tempfile::NamedTempFile::new_in(git_dir)?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.write_all(&[&kept[..], added.as_bytes()].concat())?;
    Ok(draft.persist(path).map(drop)?)
}

#[test]
fn a_url_loses_its_credentials_and_nothing_else() {
    let log = b"1 2 A <a@b> 3 +0\tpull https://me:s3cret@host/x main: Fast-forward\n";
    assert_eq!(
        without_credentials(log),
        b"1 2 A <a@b> 3 +0\tpull https://host/x main: Fast-forward\n"
    );
}
