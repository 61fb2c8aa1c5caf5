//! `{{name}}` in a profile's text. A value goes in once, and is never read as a template itself.

use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct Values(BTreeMap<String, Value>);

/// The text before the first placeholder, its name, and the text after it.
fn next_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices('{').find_map(|(start, _)| {
        let inside = text[start..].strip_prefix("{{")?;
        let after = inside.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_');
        let name = &inside[..inside.len() - after.len()];
        (!name.is_empty()).then_some((&text[..start], name, after.strip_prefix("}}")?))
    })
}

pub(crate) fn placeholders(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (_, name, rest) = next_placeholder(text)?;
        text = rest;
        Some(name)
    })
}

impl Values {
    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.with_json(name, value.to_string().into())
    }

    pub(crate) fn with_json(mut self, name: &str, value: Value) -> Self {
        self.0.insert(name.into(), value);
        self
    }

    /// The value, if `text` is one placeholder and nothing else.
    fn whole(&self, text: &str) -> Option<&Value> {
        let (_, name, _) = next_placeholder(text)
            .filter(|(before, _, after)| before.is_empty() && after.is_empty())?;
        self.0.get(name)
    }

    /// Whether `text` stands only for a value that is blank.
    pub(crate) fn is_blank(&self, text: &str) -> bool {
        self.whole(text).is_some_and(|value| value == "")
    }

    /// A profile's table without the settings that would be blank, so that the CLI uses its own.
    pub(crate) fn without_blanks(&self, value: &Value) -> Value {
        let Value::Object(members) = value else { return value.clone() };
        let kept =
            members.iter().filter(|(_, it)| !it.as_str().is_some_and(|text| self.is_blank(text)));
        kept.map(|(name, member)| (name, self.without_blanks(member))).collect()
    }

    /// A name that has no value is left as it stands.
    pub fn fill(&self, mut text: &str) -> String {
        let mut filled = String::new();
        while let Some((before, name, rest)) = next_placeholder(text) {
            filled.push_str(before);
            let written = || text[before.len()..text.len() - rest.len()].into();
            filled += &self.0.get(name).map_or_else(written, crate::document::text);
            text = rest;
        }
        filled + text
    }

    /// Fills every string and key.
    pub fn fill_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => {
                self.whole(text).cloned().unwrap_or_else(|| self.fill(text).into())
            }
            Value::Array(items) => items.iter().map(|item| self.fill_json(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, field)| (self.fill(key), self.fill_json(field))).collect()
            }
            other => other.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default()
        })]

        #[test]
        fn a_value_goes_in_whole_and_is_never_expanded(
            before in r#"[{}é" ]{0,6}"#, value in r"(\{\{b\}\}|.){0,4}", after in r#"[{}é" ]{0,6}"#,
        ) {
            let values = Values::default().with("a", &value).with("b", "secret");
            prop_assert_eq!(values.fill(&[&before, "{{a}}", &after].concat()), [before, value, after].concat());
        }
    }
}
