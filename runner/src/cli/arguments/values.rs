//! Parsers for the values of flags.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use policy::Capability;
use serde::de::{DeserializeOwned, IntoDeserializer, value};

/// A forger could match a shorter start of a hash.
pub fn head_hash(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    match (12..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => Ok(text.into()),
        false => {
            Err("give the 64 hexadecimal digits that `verify` printed, or at least the first 12")
        }
    }
}

pub fn capabilities() -> impl TypedValueParser<Value = Capability> {
    one_of(&["deliberate", "execute"])
}

/// Parses one of `names`, which are how `T` is written in files too.
pub fn one_of<T: DeserializeOwned + Clone + Send + Sync + 'static>(
    names: &[&'static str],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names)
        .try_map(|name| T::deserialize(IntoDeserializer::<value::Error>::into_deserializer(name)))
}
