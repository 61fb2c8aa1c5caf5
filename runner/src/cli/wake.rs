//! `wake`: deliberating turns, and what came of each.

use super::arguments::Wake;
use super::here::Here;
use super::side_by_side::{Next, side_by_side};
use crate::prompt::text_or_stdin;
use crate::review::Asker;
use crate::show;
use crate::turn::{Outcome, Request};
use anyhow::{Result, ensure};
use policy::text;
use serde_json::json;
use store::{Record, Seat};

pub fn wake(here: &Here, Wake { seats, prompt, resume }: Wake) -> Result<u8> {
    let seats = seats_named(here, &seats)?;
    let prompt = text_or_stdin(prompt)?;
    ensure!(!prompt.trim().is_empty(), "the prompt is empty. Give --prompt some text");
    ask(
        here,
        &seats,
        |seat| here.host.wake(&here.project, seat, &prompt, resume, None),
        |_, _| Ok(()),
    )
}

/// Each seat once, with its name. The name of a CLI does for a seat that only deliberates.
pub fn seats_named(here: &Here, names: &[String]) -> Result<Vec<(String, Seat)>> {
    let (board, mut seats) = (here.project.board()?, Vec::new());
    for name in names {
        let adapter = name.to_lowercase();
        let seat = match board.seat(name) {
            Err(store::Error::NoSeat(_)) if here.host.profiles.names().contains(&adapter) => {
                Seat { name: adapter.clone(), adapter, ..Seat::default() }
            }
            seat => seat?,
        };
        seats.extend(Some((seat.name.clone(), seat)).filter(|item| !seats.contains(item)));
    }
    Ok(seats)
}

/// Runs a turn for each of `seats`, and prints it. `keep` gets each seat's name and answer.
pub fn ask(
    here: &Here,
    seats: &[(String, Seat)],
    request: impl Fn(&Seat) -> Result<Request>,
    keep: impl Fn(&str, &str) -> Result<()>,
) -> Result<u8> {
    let after = |seat: &Seat, Outcome { ending, turn, .. }: &Outcome| {
        let (mut posts, mut proposals, is_ok) = (Vec::new(), Vec::new(), ending.failure.is_none());
        let mut lines = Vec::new();
        let answer = is_ok.then(|| {
            format!(
                "{} ({})\n{}",
                seat.name,
                show::seconds(ending.millis),
                text::quoted(&ending.answer)
            )
        });
        let events = turn.map(|turn| here.project.board()?.events_of(turn)).transpose()?;
        for event in events.unwrap_or_default() {
            match (event.record, event.about.proposal) {
                (Record::Said { text }, _) => {
                    lines.push(format!("{} posted\n{}", seat.name, text::quoted(&text)));
                    posts.push(text);
                }
                (Record::Proposed { title, body, .. }, Some(id)) => {
                    let said = text::quoted(format!("{title}\n{body}").trim_end());
                    lines.push(format!(
                        "{} proposed {id}. To approve it: seatbox approve {id} -m REASON\n{said}",
                        seat.name
                    ));
                    proposals.push(json!({ "id": id, "title": title, "body": body }));
                }
                _ => {}
            }
        }
        is_ok.then(|| keep(&seat.name, &ending.answer)).transpose()?;
        lines.iter().chain(&answer).filter(|_| !here.json).for_each(show::out);
        let mut report = json!(ending);
        (report["seat"], report["turn"], report["ok"]) =
            (json!(seat.name), json!(turn), json!(is_ok));
        (report["posts"], report["proposals"]) = (json!(posts), json!(proposals));
        Ok(Next::Report(report))
    };
    side_by_side(here, seats, usize::MAX, |seat| Asker::Seat(seat.name.clone()), request, after)
}
