//! What the person's variables, and the CLI's own settings, say of its provider.

use crate::document::{self, merge};
use crate::template::{Values, placeholders};
use policy::Error;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// How far values may refer to each other.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// JSON, TOML or `.env` files, or directories of JSON, relative to the set-up directory. Later ones win.
    pub files: Vec<PathBuf>,
    /// A JSON pointer to variables in them, which win over the environment.
    pub variables: Option<String>,
    /// Each is the first of its sources that has a value: `$VARIABLE`, `/pointer`, `$/pointer` for the
    /// variable that is named there, or plain text. A source may use another as `{{name}}`, and may
    /// start with `if NAME: ` or `if NAME=VALUE: `.
    pub values: BTreeMap<String, Vec<String>>,
    /// An administrator's files and directories, which the seat gets too.
    pub policy: Vec<PathBuf>,
    /// On a Mac, the domains of the preferences that hold more such policy.
    pub preferences: Vec<String>,
    /// Pointers to what is taken out of the seat's copy of those. The gateway acts on it.
    pub outside: Vec<String>,
    /// Files in the seat's directory that the CLI would take a provider from.
    pub project: Vec<PathBuf>,
}

#[derive(Clone, Default)]
pub struct Lookup {
    document: Value,
    variables: BTreeMap<String, String>,
    values: BTreeMap<String, Vec<String>>,
    /// Whether a setting that refers to a variable which is not set stays as it is written.
    keeps_unset: bool,
}

/// The file itself, or the JSON files in the directory.
pub fn files_in(path: &Path) -> Vec<PathBuf> {
    let Ok(listing) = path.read_dir() else { return vec![path.into()] };
    let files = listing.flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        files.filter(|file| file.extension() == Some("json".as_ref())).collect();
    files.sort();
    files
}

fn pairs(table: Option<&Value>) -> impl Iterator<Item = (String, String)> {
    let members = table.and_then(Value::as_object).into_iter().flatten();
    members.map(|(name, value)| (name.clone(), document::text(value)))
}

impl Lookup {
    /// With these variables, and no settings.
    pub fn of(settings: &Settings, variables: BTreeMap<String, String>) -> Self {
        Self { variables, values: settings.values.clone(), ..Self::default() }
    }

    /// Lays one more file over what is known.
    pub fn add(&mut self, settings: &Settings, file: &Path) -> Result<(), Error> {
        let document = document::read(file)?;
        if file.ends_with(".env") {
            pairs(Some(&document))
                .for_each(|(name, value)| _ = self.variables.entry(name).or_insert(value));
            return Ok(());
        }
        self.variables
            .extend(pairs(settings.variables.as_ref().and_then(|at| document.pointer(at))));
        merge(&mut self.document, document);
        Ok(())
    }

    pub fn with(mut self, name: &str, text: &str) -> Self {
        self.values.insert(name.into(), vec![text.into()]);
        self
    }

    pub fn is_a_value(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// One of the profile's values, or else a variable.
    pub fn get(&self, name: &str) -> Option<Value> {
        self.find(name, 0)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).as_ref().map(document::text)
    }

    /// The variable that the setting behind `name` refers to, if that is not set.
    pub fn unset_variable(&self, name: &str) -> Option<String> {
        let written = Self { keeps_unset: true, ..self.clone() }.text(name);
        written.filter(|text| text.starts_with('$') && Some(text) != self.text(name).as_ref())
    }

    pub fn first_set<'a>(&self, names: &'a [String]) -> Option<(&'a str, String)> {
        names.iter().find_map(|name| Some((name.as_str(), self.text(name)?)))
    }

    /// Whether `NAME` is switched on, or `NAME=VALUE` is so.
    pub fn holds(&self, condition: &str) -> bool {
        self.holds_from(condition, 0)
    }

    fn holds_from(&self, condition: &str, depth: usize) -> bool {
        let text = |name| self.find(name, depth + 1).map(|it| document::text(&it).to_lowercase());
        match condition.split_once('=') {
            Some((name, value)) => text(name) == Some(value.to_lowercase()),
            None => text(condition).is_some_and(|it| !["0", "false", "no", "off"].contains(&&*it)),
        }
    }

    /// `template` with its values, if it has them all. A list becomes words for a shell.
    pub fn fill(&self, template: &str) -> Option<String> {
        self.fill_from(template, 0)
    }

    fn fill_from(&self, template: &str, depth: usize) -> Option<String> {
        let add = |values: Values, name| match self.find(name, depth + 1)? {
            Value::Array(items) => Some(
                values.with(name, shlex::try_join(items.iter().filter_map(Value::as_str)).ok()?),
            ),
            other => Some(values.with(name, document::text(&other))),
        };
        placeholders(template).try_fold(Values::default(), add).map(|values| values.fill(template))
    }

    fn variable(&self, name: &str) -> Option<Value> {
        Some(self.variables.get(name)?.trim()).filter(|value| !value.is_empty()).map(Into::into)
    }

    fn find(&self, name: &str, depth: usize) -> Option<Value> {
        let Some(sources) = self.values.get(name) else { return self.variable(name) };
        sources.iter().filter(|_| depth < MAX_DEPTH).find_map(|source| {
            let source = match source.strip_prefix("if ").and_then(|rest| rest.split_once(": ")) {
                Some((condition, rest)) => self.holds_from(condition, depth).then_some(rest)?,
                None => source,
            };
            let text = self.fill_from(source, depth)?;
            let named = |name: &Value| self.variable(name.as_str()?);
            match source.as_bytes() {
                [b'$', b'/', ..] => match self.document.pointer(&text[1..])? {
                    Value::Object(names) => Some(
                        names.iter().filter_map(|(key, name)| Some((key, named(name)?))).collect(),
                    ),
                    name => named(name),
                },
                [b'$', ..] => self.variable(&text[1..]),
                [b'/', ..] => self.expanded(self.document.pointer(&text)?),
                _ => Some(text.into()),
            }
        })
    }

    /// A setting with the variables that it refers to, as `$NAME`, `${NAME}` or `{env:NAME}`. A
    /// command keeps them for its shell.
    fn expanded(&self, value: &Value) -> Option<Value> {
        let text = match value {
            Value::Null => return None,
            Value::Object(members) => {
                return Some(
                    members
                        .iter()
                        .filter_map(|(key, it)| Some((key, self.expanded(it)?)))
                        .collect(),
                );
            }
            Value::String(text) if !text.contains(' ') || text.starts_with("Bearer ") => text,
            other => return Some(other.clone()),
        };
        let reference = ["{env:", "${"].iter().find_map(|open| {
            let (before, rest) = text.split_once(open)?;
            rest.split_once('}').map(|(name, after)| (before, name, after))
        });
        let is_a_name =
            |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let bare = || {
            text.split_once('$')
                .filter(|(before, name)| ["", "Bearer "].contains(before) && is_a_name(name))
        };
        match reference.or_else(|| bare().map(|(before, name)| (before, name, ""))) {
            Some((_, name, _)) if self.keeps_unset && self.variable(name).is_none() => {
                Some(format!("${name}").into())
            }
            Some((before, name, after)) => {
                Some([before, self.variable(name)?.as_str()?, after].concat().into())
            }
            None => (!text.is_empty()).then(|| value.clone()),
        }
    }

    /// The members of a table, or the lines of a text, as names and values.
    pub fn pairs(&self, name: &str) -> Vec<(String, String)> {
        let Some(Value::String(text)) = self.get(name) else {
            return pairs(self.get(name).as_ref()).collect();
        };
        // One CLI parts its headers with commas, and another with a written `\n`.
        let starts_a_header = |rest: &str| {
            rest.split_once(": ").is_some_and(|(name, _)| {
                name.trim().bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
            })
        };
        let mut text = text.replace("\\n", "\n");
        while let Some((at, _)) =
            text.match_indices(',').find(|(at, _)| starts_a_header(&text[at + 1..]))
        {
            text.replace_range(at..=at, "\n");
        }
        let lines = text.lines().filter_map(|line| line.split_once(':'));
        lines.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
    }
}

#[test]
fn a_value_is_the_first_of_its_sources_that_is_there() {
    let sources = |list: &[&str]| list.iter().map(ToString::to_string).collect();
    let values = [
        ("chosen", sources(&["/profiles/{{absent}}/provider", "/provider", "usual"])),
        ("key", sources(&["$/providers/{{chosen}}/variable"])),
        ("url", sources(&["$BLANK", "if OFF: x", "if circle: y", "/providers/{{chosen}}/url"])),
        ("headers", sources(&["/providers/{{chosen}}/headers"])),
        ("circle", sources(&["{{circle}}"])),
    ];
    let variables = [("KEY", "k\r\n"), ("BLANK", " "), ("HOST", "h"), ("OFF", "False")];
    let headers = serde_json::json!({ "a": "Bearer $KEY", "b": "$UNSET", "c": "pa$s" });
    let provider = serde_json::json!({ "variable": "KEY", "url": "https://{env:HOST}/v1", "headers": headers });
    let lookup = Lookup {
        document: serde_json::json!({ "provider": "own", "providers": { "own": provider } }),
        variables: variables.map(|(name, value)| (name.into(), value.into())).into(),
        values: values.map(|(name, sources)| (name.into(), sources)).into(),
        keeps_unset: false,
    };
    let found = ["key", "url", "circle"].map(|name| lookup.text(name));
    assert_eq!(found, [Some("k".into()), Some("https://h/v1".into()), None]);
    assert_eq!(
        lookup.pairs("headers"),
        [("a".into(), "Bearer k".into()), ("c".into(), "pa$s".into())]
    );
    assert!(lookup.holds("chosen=OWN") && lookup.holds("KEY") && !lookup.holds("OFF"));
}
