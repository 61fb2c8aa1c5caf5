//! The files by which git remembers a merge, rebase, cherry-pick, revert or bisect that is under way.
//!
//! Some of them can hold a command, or name a ref that git will move. So only the files listed here
//! cross between a seat and the host, and what a seat wrote in them is filtered on the way out.

use crate::git::{Git, object_id, path_of};
use crate::git_files::read;
use anyhow::Result;
use policy::GitDirs;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
enum Holds {
    /// One object id, which git keeps as a ref.
    Ref,
    /// Object ids, one on each line.
    Ids,
    /// What git only shows, counts or puts in a commit.
    Text,
    /// The steps that are left.
    Steps,
    /// Only the lines that this accepts.
    Lines(Lines),
}

#[derive(Clone, Copy, PartialEq)]
enum Lines {
    Blank,
    Word,
    Strategy,
    Labels,
    Options,
}

#[rustfmt::skip]
const FILES: &[(&str, Holds, &[&str])] = &[
    ("", Holds::Ref, &[
        "ORIG_HEAD", "AUTO_MERGE", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "MERGE_AUTOSTASH",
        "BISECT_EXPECTED_REV", "BISECT_HEAD",
    ]),
    ("", Holds::Ids, &["MERGE_HEAD"]),
    ("", Holds::Text, &[
        "MERGE_MSG", "MERGE_MODE", "SQUASH_MSG", "BISECT_LOG", "BISECT_ANCESTORS_OK", "BISECT_FIRST_PARENT",
    ]),
    ("", Holds::Lines(Lines::Word), &["BISECT_START", "BISECT_TERMS"]),
    ("", Holds::Lines(Lines::Blank), &["BISECT_NAMES"]),
    ("sequencer", Holds::Ids, &["head", "abort-safety"]),
    ("sequencer", Holds::Steps, &["todo"]),
    ("sequencer", Holds::Lines(Lines::Options), &["opts"]),
    ("rebase-merge", Holds::Ids, &["onto", "orig-head", "autostash", "amend", "stopped-sha", "squash-onto"]),
    ("rebase-merge", Holds::Steps, &["git-rebase-todo", "git-rebase-todo.backup", "done"]),
    ("rebase-merge", Holds::Lines(Lines::Strategy), &["strategy"]),
    ("rebase-merge", Holds::Lines(Lines::Labels), &["refs-to-delete"]),
    ("rebase-merge", Holds::Text, &[
        "head-name", "msgnum", "end", "interactive", "message", "author-script", "patch", "quiet", "verbose",
        "rewritten-list", "rewritten-pending", "current-fixups", "message-squash", "message-fixup", "signoff",
        "drop_redundant_commits", "keep_redundant_commits", "no-reschedule-failed-exec", "strategy_opts",
        "allow_rerere_autoupdate", "cdate_is_adate", "ignore_date",
    ]),
    ("rebase-apply", Holds::Ids, &["onto", "orig-head", "autostash", "original-commit", "abort-safety"]),
    ("rebase-apply", Holds::Lines(Lines::Blank), &["apply-opt"]),
    ("rebase-apply", Holds::Text, &[
        "head-name", "next", "last", "author-script", "info", "msg", "patch", "final-commit", "keep",
        "messageid", "quiet", "scissors", "sign", "threeway", "utf8", "quoted-cr", "applying", "rebasing",
        "rewritten", "dirtyindex", "rerere-autoupdate",
    ]),
];
pub const DIRECTORIES: [&str; 3] = ["sequencer", "rebase-merge", "rebase-apply"];
/// These outlast what made them, and so do not show that anything is under way.
const LEFTOVERS: [&str; 4] = ["ORIG_HEAD", "AUTO_MERGE", "REBASE_HEAD", "MERGE_MSG"];
const HEAD_NAMES: [&str; 2] = ["rebase-merge/head-name", "rebase-apply/head-name"];
/// Neither `exec` nor `update-ref` is among them.
const STEPS: [&str; 22] = [
    "pick", "p", "revert", "reword", "r", "edit", "e", "squash", "s", "fixup", "f", "drop", "d",
    "break", "b", "label", "l", "reset", "t", "merge", "m", "noop",
];
const OPTIONS: [&str; 11] = [
    "no-commit",
    "edit",
    "allow-empty",
    "allow-empty-message",
    "keep-redundant-commits",
    "drop-redundant-commits",
    "signoff",
    "record-origin",
    "allow-ff",
    "mainline",
    "strategy-option",
];

fn holds(path: &Path) -> Option<Holds> {
    let (directory, name) = (path.parent()?, path.file_name()?.to_str()?);
    let listed = FILES.iter().find(|(at, _, names)| directory == *at && names.contains(&name));
    listed.map(|(_, holds, _)| *holds).or(Unfinished::is_patch(path).then_some(Holds::Text))
}

impl Holds {
    fn accepts(self, line: &[u8]) -> bool {
        let text = String::from_utf8_lossy(line);
        let text = text.trim_matches([' ', '\t', '\n']);
        let is_word = |word: &str| {
            !word.starts_with('-')
                && word.chars().all(|c| c.is_alphanumeric() || "._-/@+#".contains(c))
        };
        match self {
            _ if text.is_empty() => true,
            Self::Text => true,
            Self::Ref | Self::Ids => object_id(line).is_some(),
            Self::Steps => {
                text.starts_with('#')
                    || text.split(' ').next().is_some_and(|it| STEPS.contains(&it))
            }
            Self::Lines(Lines::Blank) => false,
            Self::Lines(Lines::Word) => is_word(text),
            Self::Lines(Lines::Strategy) => {
                ["ort", "recursive", "resolve", "ours", "subtree"].contains(&text)
            }
            Self::Lines(Lines::Labels) => {
                text.starts_with("refs/rewritten/") && !text.contains("..")
            }
            Self::Lines(Lines::Options) => {
                let setting = text.split_once(" = ");
                text == "[options]"
                    || setting.is_some_and(|(key, value)| OPTIONS.contains(&key) && is_word(value))
            }
        }
    }
}

/// Contents by path in the git directory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unfinished(pub BTreeMap<PathBuf, Vec<u8>>);

impl Unfinished {
    pub fn in_files(git_dir: &Path) -> Self {
        let inside = DIRECTORIES.iter().chain(&[""]).flat_map(|directory| {
            let entries = git_dir.join(directory).read_dir().into_iter().flatten().flatten();
            entries.map(move |entry| Path::new(directory).join(entry.file_name()))
        });
        let known = inside.filter(|path| holds(path).is_some() && git_dir.join(path).is_file());
        Self(known.map(|path| (path.clone(), read(git_dir, path))).collect())
    }

    pub fn of_the_host(git: &Git, dirs: &GitDirs) -> Result<Self> {
        let mut found = Self::in_files(&dirs.own);
        if dirs.common.join("reftable").exists() {
            let names = FILES[0].2;
            let ids = git.fed(
                &["cat-file", "--batch-check=%(objectname)"],
                names.join("\n").as_bytes(),
                None,
            )?;
            let pairs = names.iter().zip(ids.split_inclusive(|byte| *byte == b'\n'));
            found.0.extend(
                pairs
                    .filter(|(_, id)| object_id(id).is_some())
                    .map(|(name, id)| (name.into(), id.into())),
            );
        }
        Ok(found)
    }

    /// Whether git keeps this one as a ref, which may not be a file.
    pub fn is_ref(path: &Path) -> bool {
        holds(path) == Some(Holds::Ref)
    }

    /// Whether this one is a patch that `git am` is to apply.
    pub fn is_patch(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        path.starts_with("rebase-apply")
            && (name == b"patch" || name.iter().all(u8::is_ascii_digit))
    }

    /// The part that shows that something is under way.
    pub fn under_way(&self) -> Vec<(&PathBuf, &Vec<u8>)> {
        self.0
            .iter()
            .filter(|(path, _)| !LEFTOVERS.iter().any(|name| path.as_os_str() == *name))
            .collect()
    }

    /// Removes each line that is not known to be harmless and was not in `first`, the person's own.
    /// Says whether that took away a step that was still to come.
    pub fn make_harmless(&mut self, first: &Self) -> bool {
        let mut lost_a_step = false;
        for (path, bytes) in &mut self.0 {
            let lines = |bytes| <[u8]>::split_inclusive(bytes, |byte| *byte == b'\n');
            let own: Vec<_> =
                first.0.get(path).map(|bytes| lines(bytes).collect()).unwrap_or_default();
            let accepts =
                |line: &&[u8]| holds(path).is_some_and(|it| it.accepts(line)) || own.contains(line);
            let kept = bytes
                .split_inclusive(|byte| *byte == b'\n')
                .filter(accepts)
                .collect::<Vec<_>>()
                .concat();
            lost_a_step |= kept != *bytes && path.as_os_str().as_encoded_bytes().ends_with(b"todo");
            *bytes = kept;
        }
        self.0.retain(|path, bytes| !Self::is_ref(path) || object_id(bytes).is_some());
        // Git would believe one of two rebases, and the import might check the other.
        if self.0.keys().any(|path| path.starts_with("rebase-merge")) {
            self.0.retain(|path, _| !path.starts_with("rebase-apply"));
        }
        lost_a_step
    }

    /// The objects that it names.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        let files =
            self.0.iter().filter(|(path, _)| matches!(holds(path), Some(Holds::Ref | Holds::Ids)));
        files.flat_map(|(_, bytes)| bytes.split(|byte| *byte == b'\n').filter_map(object_id))
    }

    /// The changes that git put aside before it began.
    pub fn autostashes(&self) -> impl Iterator<Item = &str> {
        let names = ["MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash"];
        names.into_iter().filter_map(|name| object_id(self.0.get(Path::new(name))?))
    }

    /// The ref that git will move when the rebase is finished or given up.
    pub fn rebased_branch(&self) -> Option<OsString> {
        let name = HEAD_NAMES.iter().find_map(|path| self.0.get(Path::new(path)))?.trim_ascii();
        (name != b"detached HEAD").then(|| path_of(name).into())
    }

    pub fn set_rebased_branch(&mut self, branch: Option<&OsStr>) {
        let name = branch.map_or(&b"detached HEAD"[..], OsStr::as_encoded_bytes);
        for path in HEAD_NAMES {
            self.0.entry(path.into()).and_modify(|bytes| *bytes = [name, b"\n"].concat());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default()
        })]

        #[test]
        fn no_step_that_runs_a_command_or_moves_a_ref_is_left(todo in "(pick|exec|x|u|update-ref|#| |\t|\r|\n|a){0,12}") {
            let mut left = Unfinished([("rebase-merge/git-rebase-todo".into(), todo.into())].into());
            left.make_harmless(&Unfinished::default());
            for line in String::from_utf8_lossy(left.0.values().next().unwrap()).split('\n') {
                prop_assert!(!line.trim_start().starts_with(['e', 'x', 'u']), "{line:?}");
            }
        }
    }
}
