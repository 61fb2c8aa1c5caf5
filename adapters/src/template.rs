//! `{{name}}` in a profile's text. A value goes in once, and is never read as a template itself.

use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct Values(BTreeMap<String, String>);

/// The text before the first placeholder, its name, and the text after it.
fn next_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices('{').find_map(|(start, _)| {
        let inside = text[start..].strip_prefix("{{")?;
        let after = inside.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_');
        let name = &inside[..inside.len() - after.len()];
        Some((&text[..start], name, after.strip_prefix("}}")?)).filter(|_| !name.is_empty())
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
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.insert(name.into(), value.to_string());
        self
    }

    /// A name that has no value is left as it stands.
    pub fn fill(&self, mut text: &str) -> String {
        let mut filled = String::new();
        while let Some((before, name, rest)) = next_placeholder(text) {
            filled.push_str(before);
            filled.push_str(
                self.0
                    .get(name)
                    .map_or(&text[before.len()..text.len() - rest.len()], String::as_str),
            );
            text = rest;
        }
        filled + text
    }

    /// Fills every string and key.
    pub fn fill_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.fill(text).into(),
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
