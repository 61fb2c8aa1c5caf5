//! `log`, `verify` and `usage`.

use super::here::Here;
use crate::show;
use anyhow::Result;
use policy::{Capability, text};
use serde_json::{Value, json};
use store::{Event, Record, Tally, Usage, Verdict};

const PAGE: u32 = 1000;

/// With `--json`, one event on each line.
pub fn log(here: &Here, last: Option<u32>) -> Result<()> {
    let board = here.project.board()?;
    let mut after = last.map_or(Ok(0), |last| board.last_seq().map(|seq| seq - i64::from(last)))?;
    loop {
        let events = board.events_after(after, PAGE)?;
        let Some(newest) = events.last() else { return Ok(()) };
        after = newest.seq;
        let lines = events.iter().map(|event| match here.json {
            true => text::json_text(event),
            false => text::line(&format!(
                "{:>4} {} {} {}",
                event.seq,
                show::time(event.at),
                event.actor,
                text::clipped(&summary(event), 500)
            )),
        });
        show::out(lines.collect::<Vec<_>>().join("\n"));
    }
}

fn summary(Event { about, record, .. }: &Event) -> String {
    let seat = about.seat.as_deref().unwrap_or_default();
    let (id, turn) = (about.proposal.unwrap_or(0), about.turn.unwrap_or(0));
    let word = |verdict, yes, no| if verdict == &Verdict::Yes { yes } else { no };
    match record {
        Record::SeatAdded(added) => {
            format!("added seat {seat} ({}, {})", added.adapter, Capability::of(added.executes))
        }
        Record::SeatRemoved {} => format!("removed seat {seat}"),
        Record::Said { text } => format!("said: {text}"),
        Record::Proposed { title, task: None, .. } => format!("proposed {id}: {title}"),
        Record::Proposed { title, task: Some(task), .. } => {
            format!("drafted task {id} for {}: {title}", task.seat.name)
        }
        Record::Decided { verdict, reason, .. } => {
            format!("{} {id}: {reason}", word(verdict, "approved", "rejected"))
        }
        Record::Parked { reason } => format!("parked task {id}: {reason}"),
        Record::TurnStarted(start) => format!(
            "started turn {turn} of {seat} ({}, by {})",
            Capability::of(start.executing),
            start.by
        ),
        Record::HostsAllowed { hosts } => {
            format!("allowed turn {turn} to reach {}", hosts.join(", "))
        }
        Record::Reported(report) => format!(
            "reported task {id} {}: {}",
            if report.done { "done" } else { "blocked" },
            report.summary
        ),
        Record::Measured(measured) => format!("measured {} at {}", measured.branch, measured.tip),
        Record::TurnEnded(ending) => {
            let result = ending
                .failure
                .as_ref()
                .map_or(format!("answer: {}", ending.answer), |why| format!("failed: {why}"));
            let empty = if ending.refusals["no_tools"] == true { " with NO TOOLS" } else { "" };
            format!(
                "ended turn {turn} of {seat}{empty} after {}, {result}",
                show::seconds(ending.millis)
            )
        }
        Record::Reviewed { merged: Some(commit), reason, .. } => {
            format!("merged task {id} as {commit}: {reason}")
        }
        Record::Reviewed { verdict, reason, .. } => {
            format!("{} task {id}: {reason}", word(verdict, "accepted", "declined"))
        }
        Record::Requeued { check_only: true, task: None, .. } => {
            format!("had task {id} checked again")
        }
        Record::Requeued { note, task: None, .. } => format!("queued task {id} again: {note}"),
        Record::Requeued { note, .. } => {
            format!("approved task {id} anew, with other grants or another check: {note}")
        }
        Record::Checked(checked) => {
            format!("the check of task {id} {} at {}", crate::turn::verdict(checked), checked.tip)
        }
        Record::Opinion(opinion) => format!("reviewed task {id}: {}", opinion.text),
        Record::Stopped {} => format!("stopped task {id}"),
    }
}

pub fn verify(here: &Here, head: Option<&str>) -> Result<u8> {
    let checked = here.project.board()?.verify(head)?;
    let sound = checked.faults.is_empty();
    let mut report = json!(checked);
    report["ok"] = sound.into();
    show::report(here.json, &report, |_| {
        for fault in &checked.faults {
            let place = fault.seq.map(|seq| format!("event {seq}: ")).unwrap_or_default();
            show::out(text::line(&(place + &fault.problem)));
        }
        let verdict = if sound {
            "the chain is whole"
        } else {
            "THE RECORD WAS ALTERED. Restore the board from a backup"
        };
        show::out(format_args!(
            "{} events: {verdict}\nhead {}",
            checked.events,
            text::line(&checked.head)
        ));
    });
    Ok(u8::from(!sound))
}

pub fn usage(here: &Here) -> Result<()> {
    let board = here.project.board()?;
    let mut totals = board.usage()?;
    for seat in board.seats()? {
        totals.entry(seat.name).or_default();
    }
    let known =
        |tally: Tally, usage: &Usage| (tally.turns > 0 || usage.turns == 0).then_some(tally.sum);
    let report: Value = totals
        .iter()
        .map(|(seat, usage)| {
            json!({
                "seat": seat,
                "turns": usage.turns,
                "failures": usage.failures,
                "seconds": usage.millis as f64 / 1e3,
                "input_tokens": known(usage.input_tokens, usage),
                "output_tokens": known(usage.output_tokens, usage),
                "cost_usd": known(usage.cost_microdollars, usage).map(|sum| sum as f64 / 1e6),
                "turns_without_tokens": usage.turns.saturating_sub(usage.input_tokens.turns),
                "turns_without_cost": usage.turns.saturating_sub(usage.cost_microdollars.turns),
            })
        })
        .collect();
    show::report(here.json, &report, |_| {
        let header = ["seat", "turns", "failures", "time", "tokens in", "tokens out", "cost"];
        show::table(
            &header,
            totals.iter().map(|(seat, usage)| {
                let figure =
                    |tally: Tally, print: fn(u64) -> String| match known(tally, usage).map(print) {
                        None => "unknown".into(),
                        Some(sum) if tally.turns < usage.turns => format!("at least {sum}"),
                        Some(sum) => sum,
                    };
                vec![
                    seat.clone(),
                    usage.turns.to_string(),
                    usage.failures.to_string(),
                    show::seconds(usage.millis),
                    figure(usage.input_tokens, |sum| sum.to_string()),
                    figure(usage.output_tokens, |sum| sum.to_string()),
                    figure(usage.cost_microdollars, |sum| format!("${:.4}", sum as f64 / 1e6)),
                ]
            }),
        );
    });
    Ok(())
}
