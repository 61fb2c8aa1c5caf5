//! `wake`, and running turns side by side with their progress on show.

use super::arguments::Wake;
use super::here::Here;
use crate::prompt::text_or_stdin;
use crate::review::Asker;
use crate::show;
use crate::turn::{Outcome, Pool, Request, one_turn};
use anyhow::{Result, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use policy::text;
use serde_json::{Value, json};
use std::time::Duration;

/// Runs one turn for each of `items`, `jobs` at a time, and has `print` show each as it ends.
/// Returns the exit status: 1 unless every turn succeeded.
pub fn side_by_side<T>(
    here: &Here,
    items: &[(String, T)],
    jobs: usize,
    asker: impl Fn(&T) -> Asker,
    request: impl Fn(&T) -> Result<Request>,
    print: impl Fn(&T, &Outcome) -> Result<Value>,
) -> Result<u8> {
    let progress = MultiProgress::new();
    let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}")?;
    let mut bars = Vec::new();
    let mut reports = vec![Value::Null; items.len()];
    let (mut pool, mut started, mut succeeded) = (Pool::new()?, 0, 0);
    loop {
        while started < items.len() && pool.running() < jobs && !pool.interrupted() {
            let (label, item) = &items[started];
            pool.start(started, one_turn(&here.host, || request(item)))?;
            bars.push(progress.add(
                ProgressBar::new_spinner().with_style(style.clone()).with_message(label.clone()),
            ));
            started += 1;
        }
        if pool.running() == 0 {
            break;
        }
        bars.iter().filter(|bar| !bar.is_finished()).for_each(ProgressBar::tick);
        let Some((at, outcome)) =
            pool.next((!progress.is_hidden()).then_some(Duration::from_millis(100)))?
        else {
            continue;
        };
        bars[at].finish_and_clear();
        let (label, item) = &items[at];
        succeeded += usize::from(outcome.ending.failure.is_none());
        progress.suspend(|| {
            let lines = outcome
                .ending
                .failure
                .iter()
                .chain(&outcome.notes)
                .cloned()
                .chain(asker(item).explain(&here.host, &here.project, &outcome.refusals));
            lines.for_each(|line| show::note(format_args!("{label}: {line}")));
            reports[at] = print(item, &outcome)
                .unwrap_or_else(|error| json!({ "failure": format!("{error:#}") }));
        });
    }
    if here.json {
        show::json(&&reports[..started]);
    }
    Ok(u8::from(succeeded < items.len()))
}

pub fn wake(here: &Here, Wake { seats, prompt, resume }: Wake) -> Result<u8> {
    let board = here.project.board()?;
    let mut items = Vec::new();
    for name in seats {
        let seat = board.seat(&name)?;
        let item = (seat.name.clone(), seat);
        items.extend(Some(item).filter(|item| !items.contains(item)));
    }
    drop(board);
    let prompt = text_or_stdin(prompt)?;
    ensure!(!prompt.trim().is_empty(), "the prompt is empty. Give --prompt some text");
    side_by_side(
        here,
        &items,
        usize::MAX,
        |seat| Asker::Seat(seat.name.clone()),
        |seat| here.host.wake(&here.project, seat, &prompt, resume),
        |seat, outcome| {
            let ending = &outcome.ending;
            if !here.json && ending.failure.is_none() {
                show::out(format_args!(
                    "{} ({})\n{}",
                    seat.name,
                    show::seconds(ending.millis),
                    text::quoted(&ending.answer)
                ));
            }
            let mut report = json!(ending);
            (report["seat"], report["turn"], report["ok"]) =
                (json!(seat.name), json!(outcome.turn), json!(ending.failure.is_none()));
            Ok(report)
        },
    )
}
