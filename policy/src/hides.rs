//! The patterns of `--hide`, which are written as in `.gitignore`.

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A pattern that has been checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
pub struct Glob(pub String);

impl Glob {
    /// `tops` are the directories that a pattern may have been written from.
    fn matcher(&self, tops: &[PathBuf]) -> Result<Gitignore, ignore::Error> {
        let mut starts = tops.iter().filter_map(|top| top.to_str()).chain(["."]);
        let anchored =
            starts.find_map(|top| self.0.strip_prefix(top).filter(|rest| rest.starts_with('/')));
        // As a line of `.gitignore`, this one would be a comment.
        let line = if self.0.starts_with('#') {
            &format!("\\{}", self.0)
        } else {
            anchored.unwrap_or(&self.0)
        };
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(true)?.allow_unclosed_class(false).add_line(None, line)?.build()
    }
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let glob = Self(text.trim().into());
        if glob.0.is_empty()
            || glob.0.starts_with(['!', '~'])
            || glob.0.split('/').any(|part| part == "..")
        {
            return Err(format!(
                "{text:?} can hide nothing. Write a pattern for files inside the directory, such as *.sqlite or data/"
            ));
        }
        glob.matcher(&[]).map(|_| glob).map_err(|error| error.to_string())
    }
}

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Patterns, each with whether it has matched anything.
pub struct Hides {
    tops: Vec<PathBuf>,
    globs: Vec<(Glob, Gitignore, AtomicBool)>,
}

impl Hides {
    /// A pattern is tried from each of `tops`: the seat's directory, and the project's checkouts.
    pub fn new(globs: &[Glob], tops: Vec<PathBuf>) -> Result<Self, crate::Error> {
        let compile = |glob: &Glob| {
            let refused = |error| crate::Error::Refused(format!("--hide {}: {error}", glob.0));
            Ok((glob.clone(), glob.matcher(&tops).map_err(refused)?, false.into()))
        };
        Ok(Self { globs: globs.iter().map(compile).collect::<Result<_, crate::Error>>()?, tops })
    }

    pub fn matches(&self, path: &Path, is_dir: bool) -> bool {
        let mut any = false;
        for inside in self.tops.iter().filter_map(|top| path.strip_prefix(top).ok()) {
            for (_, matcher, used) in &self.globs {
                if matcher.matched_path_or_any_parents(inside, is_dir).is_ignore() {
                    used.store(true, Relaxed);
                    any = true;
                }
            }
        }
        any
    }

    pub fn unused(&self) -> impl Iterator<Item = &Glob> {
        self.globs.iter().filter(|(.., used)| !used.load(Relaxed)).map(|(glob, ..)| glob)
    }
}

#[test]
fn a_pattern_means_what_it_would_in_gitignore() {
    for (glob, hidden, shown) in [
        ("*.db", "a/B.DB", "a/b.dbx"),
        ("./x", "x", "a/x"),
        ("/top/a/*.log", "a/b.log", "b.log"),
        ("data/", "a/data/x", "data"),
        ("#draft", "#draft", "draft"),
    ] {
        let hides = Hides::new(&[glob.parse().unwrap()], vec!["/top".into()]).unwrap();
        let found = [hidden, shown].map(|path| hides.matches(&Path::new("/top").join(path), false));
        assert_eq!(found, [true, false], "{glob}");
    }
    assert!(["", "!a", "../a", "~/a", "a[", "a{"].iter().all(|glob| glob.parse::<Glob>().is_err()));
}
