//! Printing. Text from a seat or a file stays text: it cannot move the cursor or forge a line.

use comfy_table::{ContentArrangement, Table, presets};
use policy::text::{escaped, json_text, line};
use serde::Serialize;
use std::borrow::Borrow;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, UNIX_EPOCH};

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

/// Asks a person at a terminal. Anywhere else there is no answer.
pub fn confirm(question: impl Display) -> io::Result<Option<bool>> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Ok(None);
    }
    eprint!("{} [y/N] ", line(&question.to_string()));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(Some(["y", "yes"].contains(&&*answer.trim().to_lowercase())))
}

/// Prints a line of a diff.
pub fn diff_line(text: &str, has_colour: bool) {
    let colours = [("diff ", 1), ("+++ ", 1), ("--- ", 1), ("+", 32), ("-", 31), ("@@", 36)];
    let safe = escaped(text, &['\t']);
    match colours.iter().find(|(start, _)| has_colour && text.starts_with(start)) {
        Some((_, colour)) => write_out(&format!("\x1b[{colour}m{safe}\x1b[m")),
        None => write_out(&safe),
    }
}

pub fn json(value: &impl Serialize) {
    write_out(&json_text(value));
}

/// Prints `value` as JSON, or else has `plain` print it.
pub fn report<T: Serialize>(as_json: bool, value: &T, plain: impl FnOnce(&T)) {
    if as_json { json(value) } else { plain(value) }
}

/// At a terminal, long cells wrap to fit it.
pub fn table(header: &[impl Borrow<str>], rows: impl IntoIterator<Item = Vec<String>>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(Borrow::<str>::borrow));
    table.add_rows(
        rows.into_iter().map(|row| row.iter().map(|cell| line(cell)).collect::<Vec<_>>()),
    );
    let width = rustix::termios::tcgetwinsize(io::stdout()).map(|size| size.ws_col);
    // In many narrow columns, words would break.
    if let Ok(width @ 1..) = width
        && header.len() <= 6
    {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
    }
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

pub fn markdown_table(
    header: &[impl Borrow<str>],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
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
