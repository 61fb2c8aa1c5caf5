//! A CLI's steps, read from the lines of JSON that it prints or keeps as its transcript.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use store::ActKind;

/// Parsing takes many times a line's size in memory, so a longer one is cut, and then is no JSON.
pub const MAX_LINE: usize = 8 << 20;

/// Where one kind of step stands in a line.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sign {
    /// `said`, `ran`, `edited` or `used`.
    #[schemars(with = "String")]
    pub what: ActKind,
    /// JSON pointers, and the value that each must have, or a list of values.
    #[serde(default)]
    pub when: BTreeMap<String, Value>,
    /// A pointer to a list. Then `item` and `at` point into each of its members.
    pub each: Option<String>,
    #[serde(default)]
    pub item: BTreeMap<String, Value>,
    /// A pointer to the text, or to a table whose keys are the text.
    pub at: String,
    /// Whether it is only a further piece of the text.
    #[serde(default)]
    pub append: bool,
}

fn holds(conditions: &BTreeMap<String, Value>, value: &Value) -> bool {
    conditions.iter().all(|(pointer, wanted)| {
        let any = wanted.as_array().map_or(std::slice::from_ref(wanted), Vec::as_slice);
        value.pointer(pointer).is_some_and(|found| any.contains(found))
    })
}

/// The steps in one line. The first sign that fits a thing speaks for it.
pub fn steps<'a>(signs: &'a [Sign], line: &Value) -> Vec<(&'a Sign, String)> {
    let mut found = BTreeMap::new();
    for sign in signs.iter().filter(|sign| holds(&sign.when, line)) {
        let listed = sign.each.as_ref().map(|at| line.pointer(at).and_then(Value::as_array));
        let items =
            listed.map_or(std::slice::from_ref(line), |list| list.map_or(&[], Vec::as_slice));
        for (number, item) in items.iter().enumerate().filter(|(_, item)| holds(&sign.item, item)) {
            let text = match item.pointer(&sign.at) {
                Some(Value::String(text)) if sign.append || !text.trim().is_empty() => text.clone(),
                Some(Value::Object(names)) => Vec::from_iter(names.keys().cloned()).join(", "),
                _ => continue,
            };
            found.entry((&sign.each, number)).or_insert((sign, text));
        }
    }
    found.into_values().collect()
}

/// Parts a stream into lines, in constant memory.
#[derive(Default)]
pub(crate) struct Lines(Vec<u8>);

impl Lines {
    pub fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8])) {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.0.extend(&part[..part.len().min(MAX_LINE - self.0.len())]);
            if part.ends_with(b"\n") {
                each(&self.0);
                self.0.clear();
            }
        }
    }
}
