//! The person's settings for cargo and mise, which decide what is built and with what.

use policy::{MAX_SETTINGS, names_a_secret, read_text};
use std::path::Path;
use toml::{Table, Value};

/// These lead to programs, places or servers that a seat does not have, or can hold any secret.
const LEFT_OUT: [&str; 7] = [
    "rustc-wrapper",
    "rustc-workspace-wrapper",
    "target-dir",
    "build-dir",
    "http",
    "include",
    "env",
];

pub struct Settings {
    pub text: String,
    /// Whether nothing was taken out.
    pub is_whole: bool,
}

/// The TOML `file` less all that looks secret. If there are `tables`, it has only those.
pub fn without_secrets(file: &Path, tables: &[&str]) -> Option<Settings> {
    // The tool itself says what is wrong with one that cannot be read.
    let text = read_text(file, MAX_SETTINGS).ok()??;
    let whole: Table = toml::from_str(&text).ok()?;
    let mut kept = whole.clone();
    kept.retain(|name, _| tables.is_empty() || tables.contains(&name));
    strip(&mut kept);
    // A comment may hold an old token.
    Some(Settings { is_whole: kept == whole && !text.contains('#'), text: kept.to_string() })
}

fn strip(table: &mut Table) {
    table.retain(|name, value| {
        value.as_table_mut().map(strip);
        !names_a_secret(name) && !LEFT_OUT.contains(&name) && !has_a_password(value)
    });
}

fn has_a_password(value: &Value) -> bool {
    match value {
        Value::String(text) => text.split("://").skip(1).any(|rest| {
            rest.split('/')
                .next()
                .is_some_and(|host| host.contains('@') && !host.starts_with("git@"))
        }),
        Value::Array(items) => items.iter().any(has_a_password),
        Value::Table(members) => members.values().any(has_a_password),
        _ => false,
    }
}
