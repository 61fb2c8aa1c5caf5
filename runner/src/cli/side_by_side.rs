//! Runs turns side by side, with each one's latest step on show.

use super::here::Here;
use crate::review::Asker;
use crate::show;
use crate::turn::{Outcome, Pool, Request, one_turn};
use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use policy::text;
use rustix::process::Pid;
use serde_json::{Value, json};
use std::path::Path;
use std::time::Duration;
use store::{ActivityReader, TurnLog};

/// What follows when an item's turn has ended.
pub enum Next {
    /// Another, under this label.
    Again(String),
    /// Nothing. The report says whether it is `ok`.
    Report(Value),
}

/// One line of the display.
struct Line {
    bar: ProgressBar,
    keeper: Pid,
    activity: Option<ActivityReader>,
}

impl Line {
    /// `logs` are the numbers of the logs that have begun since the command did.
    fn update(&mut self, state: &Path, logs: &[u64]) {
        let is_ours = |number: &&u64| {
            TurnLog::open(state, **number).is_ok_and(|log| log.is_kept_by(self.keeper))
        };
        if self.activity.is_none() {
            self.activity =
                logs.iter().find(is_ours).map(|number| ActivityReader::new(state, *number));
        }
        if let Some(act) = self.activity.as_mut().and_then(|activity| activity.news().pop()) {
            self.bar.set_message(format!(
                "| {}: {}",
                act.what,
                text::line(act.text.lines().next().unwrap_or_default())
            ));
        }
        self.bar.tick();
    }
}

/// Runs the turns of `items`, `jobs` at a time, and has `after` show each as it ends. Returns the exit
/// status: 1 unless every item succeeded.
pub fn side_by_side<T>(
    here: &Here,
    items: &[(String, T)],
    jobs: usize,
    asker: impl Fn(&T) -> Asker,
    request: impl Fn(&T) -> Result<Request>,
    after: impl Fn(&T, &Outcome) -> Result<Next>,
) -> Result<u8> {
    let (progress, state) = (MultiProgress::new(), &here.host.places.state);
    let style = ProgressStyle::with_template("{spinner} {prefix} {elapsed} {wide_msg}")?;
    let is_shown = !progress.is_hidden();
    let earlier = is_shown.then(|| TurnLog::numbers(state).first().copied()).flatten().unwrap_or(0);
    let mut queue = std::collections::VecDeque::from_iter(
        items.iter().map(|(label, _)| label.clone()).enumerate(),
    );
    let (mut pool, mut lines) = (Pool::new()?, std::collections::BTreeMap::new());
    let mut reports = vec![Value::Null; items.len()];
    loop {
        while let Some((at, label)) =
            queue.pop_front_if(|_| pool.running() < jobs && !pool.interrupted())
        {
            let keeper = pool.start(at, one_turn(&here.host, || request(&items[at].1)))?;
            let bar = progress
                .add(ProgressBar::new_spinner().with_style(style.clone()).with_prefix(label));
            lines.insert(at, Line { bar, keeper, activity: None });
        }
        if pool.running() == 0 {
            break;
        }
        let is_sought = is_shown && lines.values().any(|line| line.activity.is_none());
        let mut logs = if is_sought { TurnLog::numbers(state) } else { Vec::new() };
        logs.retain(|number| *number > earlier);
        lines.values_mut().filter(|_| is_shown).for_each(|line| line.update(state, &logs));
        let Some((at, outcome)) = pool.next(is_shown.then_some(Duration::from_millis(100)))? else {
            continue;
        };
        lines.remove(&at).iter().for_each(|line| line.bar.finish_and_clear());
        let (label, item) = &items[at];
        let next = progress.suspend(|| {
            let refused = asker(item).explain(&here.host, &here.project, &outcome.refusals);
            let notes = outcome.ending.failure.iter().chain(&outcome.notes).chain(&refused);
            notes.for_each(|line| show::note(format_args!("{label}: {line}")));
            after(item, &outcome)
                .unwrap_or_else(|error| Next::Report(json!({ "failure": format!("{error:#}") })))
        });
        match next {
            Next::Again(label) => queue.push_front((at, label)),
            Next::Report(report) => reports[at] = report,
        }
    }
    let succeeded = reports.iter().all(|report| report["ok"] == true);
    reports.retain(|report| !report.is_null());
    show::report(here.json, &reports, |_| {});
    Ok(u8::from(!succeeded))
}
