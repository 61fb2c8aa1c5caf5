//! Text as people and operating systems give it.

use crate::Error;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io, ops};

pub const MAX_SETTINGS: u64 = 1 << 20;

/// A path or value that need not be UTF-8. It is stored as a string, or else as its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, schemars::JsonSchema)]
pub struct OsText(pub PathBuf);

impl<T: Into<OsString>> From<T> for OsText {
    fn from(text: T) -> Self {
        Self(text.into().into())
    }
}

impl ops::Deref for OsText {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Serialize for OsText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Some(text) => serializer.serialize_str(text),
            None => self.0.as_os_str().as_bytes().serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for OsText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = OsText;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<OsText, E> {
                Ok(text.into())
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, bytes: A) -> Result<OsText, A::Error> {
                let bytes = Vec::deserialize(de::value::SeqAccessDeserializer::new(bytes))?;
                Ok(OsString::from_vec(bytes).into())
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// Reads a file that a person wrote, or returns `None` if there is none.
pub fn read_text(path: &Path, limit: u64) -> Result<Option<String>, Error> {
    let problem =
        |problem: &str| Error::File { file: path.display().to_string(), problem: problem.into() };
    match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
            return Ok(None);
        }
        Ok(found) if !found.is_file() || found.len() > limit => {
            return Err(problem(&format!("it must be a file of at most {} MiB", limit >> 20)));
        }
        _ => {}
    }
    let text = String::from_utf8(fs::read(path).map_err(Error::at(path))?);
    text.map(Some).map_err(|_| problem("it is not UTF-8. Save it as UTF-8"))
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    read_text(path, MAX_SETTINGS)?
        .map(|text| parse_toml(&path.display().to_string(), &text))
        .transpose()
}

/// An error gives the line and, for a word that is not known, the likely one.
pub fn parse_toml<T: DeserializeOwned>(file: &str, text: &str) -> Result<T, Error> {
    toml::from_str(text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = before.iter().filter(|byte| **byte == b'\n').count() + 1;
        Error::File {
            file: file.into(),
            problem: format!("line {line}: {}", with_hint(error.message())),
        }
    })
}

/// Serde says "unknown field `a`, expected one of `b`, `c`".
pub fn with_hint(message: &str) -> String {
    if message.ends_with("expected a sequence") {
        return format!("{message}. Write it as a list, in [ and ]");
    }
    let mut quoted = message.split('`').skip(1).step_by(2);
    let likely = quoted.next().filter(|_| message.starts_with("unknown")).and_then(|written| {
        let score =
            |known: &str| strsim::jaro_winkler(&written.to_lowercase(), &known.to_lowercase());
        quoted.max_by(|a, b| score(a).total_cmp(&score(b))).filter(|known| score(known) > 0.7)
    });
    likely.map_or(message.into(), |known| format!("{message}. Did you mean `{known}`?"))
}

/// A model, effort or session goes into arguments and settings, so it must be one plain word.
pub fn check_word(what: &str, word: &str) -> Result<(), Error> {
    let plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@[]".contains(c));
    if plain && word.len() <= 200 && word.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{word:?} cannot be {what}. Use letters, digits and `._-:/@[]`, starting with a letter or digit"
    )))
}

/// An account or a role is a file's name.
pub fn check_name(what: &str, name: &str) -> Result<(), Error> {
    match check_word(what, name) {
        Ok(()) if !name.contains(['/', ':', '[', ']']) => Ok(()),
        _ => Err(Error::Refused(format!(
            "{name:?} cannot name {what}. Use letters, digits and `._-@`, starting with a letter or digit"
        ))),
    }
}
