//! Makes text safe to show. What came from a seat or a file cannot move the cursor or forge a line.

use serde::Serialize;
use std::path::Path;

const MASK: &[u8] = b"[secret]";
/// Masking a dummy of a few letters would mangle ordinary words.
pub const SHORTEST_SECRET: usize = MASK.len();

/// Controls, and the characters that reorder or hide the text around them.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// `text` with each such character but those in `keep` spelt out.
pub fn escaped(text: &str, keep: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match is_active(c) && !keep.contains(&c) {
            true => safe.extend(c.escape_default()),
            false => safe.push(c),
        }
    }
    safe
}

/// `text` on one line.
pub fn line(text: &str) -> String {
    escaped(text, &[])
}

/// `text` with each line behind a bar, so that it cannot pass for seatbox's own words.
pub fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("  | {line}")).collect::<Vec<_>>().join("\n")
}

/// At most the first `limit` bytes of `text`, marked if it was cut.
pub fn clipped(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)])
    }
}

/// The first few of `names`, each as a word for a shell, and how many more there are.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<std::path::Path>>) -> String {
    const SHOWN: usize = 8;
    let mut names = names.into_iter();
    let first = names.by_ref().take(SHOWN).map(|name| shell_word(name.as_ref()));
    let first = first.collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// A number with its noun, such as "1 commit" or "2 commits".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn json_text(value: &impl Serialize) -> String {
    let mut safe = String::new();
    for c in serde_json::to_string(value).expect("reports hold only text and numbers").chars() {
        match is_active(c) {
            true => {
                safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")))
            }
            false => safe.push(c),
        }
    }
    safe
}

/// `path` as one word of a command that is shown to a person.
pub fn shell_word(path: &Path) -> String {
    let quoted = path
        .to_str()
        .filter(|text| !text.contains(char::is_control))
        .and_then(|text| shlex::try_quote(text).ok());
    quoted.map_or_else(|| format!("{path:?}"), Into::into)
}

/// Masks the secret, and keeps the length, so that a database stays readable.
pub fn redact(secret: &str, bytes: &mut [u8]) {
    let secret = secret.as_bytes();
    let found: Vec<_> = memchr::memmem::find_iter(bytes, secret)
        .filter(|_| secret.len() >= SHORTEST_SECRET)
        .collect();
    for at in found {
        bytes[at..at + secret.len()].fill(b'*');
        bytes[at..at + MASK.len()].copy_from_slice(MASK);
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
        fn no_control_reaches_a_terminal_and_json_loses_nothing(text in "[a\\x00-\\x1f\\x7f-\\u{9f}\\u{202e}\\u{e0041}é]*") {
            prop_assert!(line(&text).chars().all(|c| c.is_ascii_graphic() || c == 'é'));
            let json = json_text(&text);
            prop_assert!(json.chars().all(|c| c.is_ascii_graphic() || c == 'é'));
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
        }
    }
}
