//! Reads a vendor CLI's own files, as JSON values. An error never quotes them, since they hold secrets.

use policy::{Error, read_text};
use serde_json::Value;
use std::path::Path;

const MAX_FILE: u64 = 64 << 20;

fn is_toml(file: &Path) -> bool {
    file.extension() == Some("toml".as_ref())
}

/// A `.env` file, TOML, or JSON with comments. Null if there is no such file, or it is blank.
pub fn read(file: &Path) -> Result<Value, Error> {
    let mut text =
        read_text(file, MAX_FILE)?.unwrap_or_default().trim_start_matches('\u{feff}').to_owned();
    if file.ends_with(".env") {
        let pairs = text
            .lines()
            .filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
        let pair = |(name, value): (&str, &str)| {
            Some((name.trim().to_owned(), shlex::split(value)?.into_iter().next()?))
        };
        return Ok(pairs.filter_map(pair).collect());
    }
    let (parsed, format) = match is_toml(file) {
        _ if text.trim().is_empty() => return Ok(Value::Null),
        true => (toml::from_str(&text).ok(), "TOML"),
        false => (
            json_strip_comments::strip(&mut text)
                .ok()
                .and_then(|()| serde_json::from_str(&text).ok()),
            "JSON",
        ),
    };
    let problem =
        format!("it is not {format}. Mend it, or if it holds a login, log in again with the CLI");
    parsed.ok_or_else(|| Error::File { file: file.display().to_string(), problem })
}

/// Text as it is, or a table in the format that the file's name says.
pub fn render(file: &Path, contents: Value) -> Result<Vec<u8>, Error> {
    let unfit =
        |cause| Error::Refused(format!("cannot write {file:?} as TOML: {cause}. Mend the profile"));
    Ok(match contents {
        Value::String(text) => text.into(),
        table if is_toml(file) => toml::to_string(&table).map_err(unfit)?.into(),
        table => table.to_string().into(),
    })
}

/// Lays `from` over `into`. A list takes the place of a list.
pub fn merge(into: &mut Value, from: Value) {
    lay(into, from, false);
}

/// As [`merge`], but a list keeps what it had.
pub fn add(into: &mut Value, from: Value) {
    lay(into, from, true);
}

fn lay(into: &mut Value, from: Value, adds: bool) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            for (key, value) in from {
                lay(into.entry(key).or_insert(Value::Null), value, adds);
            }
        }
        (Value::Array(into), Value::Array(from)) if adds => {
            into.retain(|item| !from.contains(item));
            into.extend(from);
        }
        (_, Value::Null) => {}
        (into, from) => *into = from,
    }
}

/// Removes the member at a JSON pointer, and returns its name.
pub fn take(document: &mut Value, pointer: &str) -> Option<String> {
    let (table, name) = pointer.rsplit_once('/')?;
    document.pointer_mut(table)?.as_object_mut()?.shift_remove(name).map(|_| name.into())
}

/// Puts `value` at a JSON pointer, and makes the tables on the way.
pub fn set(document: &mut Value, pointer: &str, value: Value) {
    let names = pointer.rsplit('/').take(pointer.matches('/').count());
    let nested = |value, name: &str| serde_json::json!({ name.replace("~1", "/").replace("~0", "~"): value });
    merge(document, names.fold(value, nested));
}

/// A string as it is, and any other value as JSON.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
