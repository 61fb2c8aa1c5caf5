//! The lines with which a run ends at a terminal: what changed, what was refused or held back, and how
//! to undo it.

use crate::turn::Outcome;
use worktree::Closing;

/// The second line takes more notes while it is shorter than this.
const ROOM: usize = 240;

/// `refused` says what was refused, and how to grant each. `again` is the command that goes on with the
/// conversation, since the one that a CLI itself prints would start it outside the sandbox.
pub fn lines(outcome: &Outcome, refused: &[String], again: Option<String>) -> Vec<String> {
    let Closing { changed, unsigned, held } = &outcome.closing;
    let changed = changed.as_ref().filter(|changed| !changed.is_empty());
    let first = changed.map(|it| format!("Changed {it}")).into_iter();
    let first = first.chain(Some(unsigned.clone()).filter(|it| !it.is_empty()));

    let others = outcome.notes[outcome.told..]
        .iter()
        .filter(|it| *it != unsigned && Some(*it) != held.as_ref());
    let mut notes =
        Vec::from_iter(outcome.ending.failure.iter().chain(held).chain(refused).chain(others));
    let mut length = 0;
    let fits = |note: &&&String| {
        length += note.len();
        // Without a log there is nowhere else to read the rest.
        length == note.len() || length < ROOM || outcome.name.is_none()
    };
    let more = notes.split_off(notes.iter().take_while(fits).count());
    let rest = outcome.name.iter().filter(|_| !more.is_empty());
    let rest = rest.map(|name| format!("{} more: seatbox show {name}", more.len()));
    let second = notes.into_iter().map(|note| note.replace('\n', " ")).chain(rest);

    let third = changed.map(|_| "To undo this run: seatbox undo".to_owned()).into_iter();
    let third =
        third.chain(again.map(|command| format!("To go on with the conversation: {command}")));
    let lines = [first.collect(), second.collect(), Vec::from_iter(third)]
        .map(|parts: Vec<_>| parts.join(" | "));
    lines.into_iter().filter(|line| !line.is_empty()).collect()
}
