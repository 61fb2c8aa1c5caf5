//! Printing. Text from a seat or a file stays text: it cannot move the cursor or forge a line.

use comfy_table::{Table, presets};
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

/// Controls, and the characters that reorder or hide the text around them.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

fn escaped(text: &str, keep: &[char]) -> String {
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
    let first = names.by_ref().take(SHOWN).map(|name| adapters::shell_word(name.as_ref()));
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

fn write_out(text: &str) {
    if let Err(error) = writeln!(io::stdout(), "{text}") {
        if error.kind() != io::ErrorKind::BrokenPipe {
            note(format_args!("cannot write to stdout: {error}"));
        }
        std::process::exit(1);
    }
}

/// Prints a result.
pub fn out(text: impl Display) {
    write_out(&escaped(&text.to_string(), &['\n', '\t']));
}

/// Prints a message.
pub fn note(text: impl Display) {
    // With stderr gone there is nowhere left to complain.
    let _ = writeln!(io::stderr(), "seatbox: {}", escaped(&text.to_string(), &['\n', '\t']));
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

pub fn json(value: &impl Serialize) {
    write_out(&json_text(value));
}

/// Prints `value` as JSON, or else has `plain` print it.
pub fn report<T: Serialize>(as_json: bool, value: &T, plain: impl FnOnce(&T)) {
    if as_json { json(value) } else { plain(value) }
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(
        rows.into_iter().map(|row| row.iter().map(|cell| line(cell)).collect::<Vec<_>>()),
    );
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    out(table.trim_fmt());
}

/// `text` as the contents of a Markdown table's cell.
pub fn markdown(text: &str) -> String {
    let escape = |c: char| ("\\`*_[]<>|&~!#$@".contains(c).then_some('\\')).into_iter().chain([c]);
    line(text).chars().flat_map(escape).collect()
}

pub fn markdown_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows = rows
        .into_iter()
        .map(|row| row.iter().map(|cell| markdown(cell)).collect::<Vec<_>>().join(" | "));
    let all = [header.join(" | "), vec!["---"; header.len()].join(" | ")].into_iter().chain(rows);
    all.map(|row| format!("| {row} |")).collect::<Vec<_>>().join("\n")
}

pub fn time(millis_since_1970: i64) -> impl Display {
    const YEAR_9999: i64 = 253_370_764_800_000;
    let since = Duration::from_millis(millis_since_1970.clamp(0, YEAR_9999) as u64);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since)
}

pub fn seconds(millis: u64) -> String {
    format!("{:.1} s", millis as f64 / 1000.0)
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
