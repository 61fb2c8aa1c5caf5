//! Recognises the files that `project-files.toml` lists.

use serde::Deserialize;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

/// No key or settings file is longer.
const MAX_MARKED: u64 = 256 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    dependencies: Vec<String>,
    bulky: Vec<String>,
    held: BTreeMap<String, Vec<String>>,
    flagged: BTreeMap<String, Vec<String>>,
    secrets: Secrets,
}

#[derive(Deserialize)]
struct Secrets {
    names: Vec<String>,
    templates: Vec<String>,
    marked: Vec<Marked>,
}

#[derive(Deserialize)]
struct Marked {
    names: Vec<String>,
    marks: Vec<String>,
}

/// Why the list has a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Dependencies,
    Runs(Runs),
    /// The directory in a held name such as `.github/hooks`. A link there could lead to one.
    LeadsToHeld,
    /// With the marks that it must hold, if any.
    Secret(Option<&'static [String]>),
}

/// A file that a tool runs or obeys unasked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Runs {
    /// Whether a run's changes to it are held back, or only flagged.
    pub held: bool,
    pub kind: &'static str,
}

struct Rule {
    directory: Option<&'static str>,
    name: &'static [u8],
    class: Class,
}

static LIST: LazyLock<List> = LazyLock::new(|| {
    toml::from_str(include_str!("../project-files.toml")).expect("the built-in list is well formed")
});

/// Sorted by their first byte, so that a name meets only the few that could match.
static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let List { dependencies, held, flagged, secrets, .. } = &*LIST;
    let mut groups =
        vec![(dependencies, Class::Dependencies), (&secrets.names, Class::Secret(None))];
    for (table, held) in [(held, true), (flagged, false)] {
        groups.extend(table.iter().map(|(kind, names)| (names, Class::Runs(Runs { held, kind }))));
    }
    groups.extend(secrets.marked.iter().map(|one| (&one.names, Class::Secret(Some(&one.marks)))));
    let mut rules = Vec::new();
    for (names, class) in groups {
        for name in names {
            let (directory, name) =
                name.split_once('/').map_or((None, &**name), |(above, name)| (Some(above), name));
            rules.push(Rule { directory, name: name.as_bytes(), class });
            if let (Some(name), Class::Runs(Runs { held: true, .. })) = (directory, class) {
                rules.push(Rule {
                    directory: None,
                    name: name.as_bytes(),
                    class: Class::LeadsToHeld,
                });
            }
        }
    }
    rules.sort_by_key(|rule| rule.name[0]);
    rules
});

/// `pattern` has at most one `*`.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    let Some(star) = pattern.iter().position(|byte| *byte == b'*') else {
        return pattern.eq_ignore_ascii_case(name);
    };
    let (start, end) = (&pattern[..star], &pattern[star + 1..]);
    name.len() >= start.len() + end.len()
        && end.eq_ignore_ascii_case(&name[name.len() - end.len()..])
        && start.eq_ignore_ascii_case(&name[..star])
}

/// Every class that the list gives to `name` in a directory called `directory`.
pub fn classes(directory: &OsStr, name: &[u8]) -> impl Iterator<Item = Class> {
    let starting = |byte: u8| {
        let later = &RULES[RULES.partition_point(|rule| rule.name[0] < byte)..];
        later.iter().take_while(move |rule| rule.name[0] == byte)
    };
    let first = name.first().map_or(0, u8::to_ascii_lowercase);
    let found = starting(first).chain(starting(b'*')).filter(move |rule| {
        matches(rule.name, name)
            && rule.directory.is_none_or(|it| directory.eq_ignore_ascii_case(it))
    });
    found.map(|rule| rule.class)
}

/// What runs the file at this path from a project's top, if anything does.
pub fn runs_as(path: &Path) -> Option<Runs> {
    let (mut directory, mut flagged) = (OsStr::new(""), None);
    for name in path {
        for class in classes(directory, name.as_encoded_bytes()) {
            match class {
                Class::Runs(runs) if runs.held => return Some(runs),
                Class::Runs(runs) => flagged = flagged.or(Some(runs)),
                Class::Dependencies => return flagged,
                _ => {}
            }
        }
        directory = name;
    }
    flagged
}

/// Whether `path` could lead to files that are held back, if it is a link.
pub fn leads_to_held(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    classes("".as_ref(), name).any(|class| class == Class::LeadsToHeld)
}

/// Whether a directory of this name, inside one that is held back, is too large to be copied.
pub fn is_bulky(name: &OsStr) -> bool {
    LIST.bulky.iter().any(|bulky| name == &**bulky)
}

/// Whether a directory of this name holds what a package manager has installed.
pub fn holds_dependencies(name: &OsStr) -> bool {
    LIST.dependencies.iter().any(|listed| name == &**listed)
}

/// Whether the file at `path`, whose name is a secret's, is one.
pub fn is_secret(path: &Path, marks: Option<&[String]>) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_template = |part: &str| LIST.secrets.templates.iter().any(|word| word == part);
    let Some(marks) = marks else {
        // In `example.com.env` the first part is a name.
        let parts: Vec<_> = name.split(['.', '-', '_']).collect();
        return path.is_file()
            && !parts[usize::from(parts.len() > 2)..].iter().any(|part| is_template(part));
    };
    let mut start = Vec::new();
    // One that cannot be read now is hidden, since its owner's seat could change its mode.
    path.is_file()
        && (File::open(path)
            .and_then(|file| file.take(MAX_MARKED).read_to_end(&mut start))
            .is_err()
            || marks.iter().any(|mark| memchr::memmem::find(&start, mark.as_bytes()).is_some())
            || has_password_in_url(&start))
}

/// Whether the file at `path` is a secret one, by its name and by what it holds.
pub fn looks_secret(path: &Path) -> bool {
    let (directory, name) = (path.with_file_name(""), path.file_name().unwrap_or_default());
    classes(directory.file_name().unwrap_or_default(), name.as_encoded_bytes())
        .any(|class| matches!(class, Class::Secret(marks) if is_secret(path, marks)))
}

/// As a package index's address may: `https://name:token@host`.
fn has_password_in_url(text: &[u8]) -> bool {
    memchr::memmem::find_iter(text, b"://").any(|at| {
        let mut authority = text[at + 3..].iter().take_while(|byte| !b"/ \n\"'".contains(byte));
        authority.any(|byte| *byte == b':') && authority.any(|byte| *byte == b'@')
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn each_name_is_lower_case_with_at_most_one_star() {
        for Rule { name, .. } in RULES.iter() {
            let is_plain = name.to_ascii_lowercase() == *name && !name.contains(&b'/');
            assert!(is_plain && name.iter().filter(|byte| **byte == b'*').count() < 2, "{name:?}");
        }
    }

    #[test]
    fn a_path_is_held_flagged_or_neither() {
        for (paths, held) in [
            (
                "lefthook.yaml opencode.jsonc mise.local.toml a/.VSCode/x .github/hooks/x.json",
                Some(true),
            ),
            ("Makefile .github/workflows/ci.yml a/CLAUDE.md", Some(false)),
            ("src/hooks/x.js node_modules/a/.husky/x promise.toml lefthook.go", None),
        ] {
            for path in paths.split(' ') {
                assert_eq!(runs_as(path.as_ref()).map(|runs| runs.held), held, "{path}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 3000, ..Default::default()
        })]

        #[test]
        fn a_star_stands_for_any_part(start in "[ab]{0,3}", end in "[ab]{0,3}", name in "[abA]{0,6}") {
            let expected = name.to_lowercase().strip_prefix(&start).is_some_and(|rest| rest.ends_with(&end));
            prop_assert_eq!(matches(format!("{start}*{end}").as_bytes(), name.as_bytes()), expected);
        }
    }
}
