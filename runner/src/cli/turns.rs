//! `turns`, `show` and `stop`.

use super::here::Here;
use crate::review::{Past, Progress};
use crate::show;
use crate::turn::{allow_command, person};
use anyhow::{Context, Result, ensure};
use policy::text;
use serde_json::{Value, json};
use std::time::{Duration, Instant, UNIX_EPOCH};
use store::{Act, ActivityReader, Logged, Record, Step};

const RECENT: usize = 20;
pub const TICK: Duration = Duration::from_millis(50);
/// How long `stop` waits. Importing much work can take longer.
pub const PATIENCE: Duration = Duration::from_secs(30);

fn millis(past: &Past) -> Option<i64> {
    let now =
        UNIX_EPOCH.elapsed().ok().filter(|_| past.is_running()).map(|it| it.as_millis() as i64);
    Some((past.end().map(|end| end.at).or(now)? - past.began_at()).max(0))
}

fn summary(past: &Past) -> Value {
    let (began, traffic) = (&past.began, past.refusals().traffic);
    json!({
        "turn": past.name, "state": past.progress(), "began": past.began_at(), "millis": millis(past),
        "seat": began.seat, "task": began.task, "command": began.command, "dir": began.dir,
        "reached": traffic.reached, "refused": traffic.hosts, "refused_requests": traffic.requests,
    })
}

pub fn list(Here { host, project, json }: &Here, all: bool) -> Result<()> {
    let turns = Past::recent(&host.places, project, if all { usize::MAX } else { RECENT })?;
    if *json {
        show::json(&turns.iter().map(summary).collect::<Value>());
    } else if turns.is_empty() {
        show::note("nothing has run in this project yet");
    } else {
        let row = |past: &Past| {
            let (began, traffic) = (&past.began, past.refusals().traffic);
            let task = began.task.map(|id| format!(", task {id}")).unwrap_or_default();
            let what =
                began.seat.as_ref().map_or(text::clipped(&began.command, 40), Clone::clone) + &task;
            let took = millis(past).map_or("-".into(), |millis| show::seconds(millis as u64));
            let (at, refused) = (
                show::time(past.began_at()).to_string(),
                traffic.hosts.len() + traffic.requests.len(),
            );
            vec![
                past.name.clone(),
                past.progress().to_string(),
                at,
                took,
                refused.to_string(),
                what,
            ]
        };
        show::table(&["turn", "state", "began", "time", "refused", "what"], turns.iter().map(row));
    }
    Ok(())
}

fn describe(past: &Past, Logged { at, step }: &Logged) -> String {
    let line = |text: String| text::line(&text);
    let what = match step {
        Step::Began(began) => {
            let verb = if began.executes { "executing" } else { "deliberating" };
            let place =
                if began.dir.is_empty() { String::new() } else { format!(", in {}", began.dir) };
            line(format!("ran {} ({verb}{place})", began.command))
        }
        Step::Reached { host } => line(format!("reached {host}")),
        Step::Refused { host }
            if past.is_running()
                && !past.began.offline
                && past.refusals().traffic.hosts.contains(host) =>
        {
            line(format!("refused {host}. To grant it: {}", allow_command(host, &past.name)))
        }
        Step::Refused { host } => line(format!("refused {host}")),
        Step::RefusedRequest { request, why } => line(format!("refused {request}: {why}")),
        Step::Allowed { hosts, by } => line(format!("{by} allowed {}", hosts.join(", "))),
        Step::Stopped { by } => line(format!("{by} asked it to stop")),
        Step::Ended { status, failure, notes, .. } => {
            let said = failure.iter().chain(notes).flat_map(|note| note.lines());
            let said = said.map(|line| format!("\n{:11}{line}", ""));
            format!("ended with status {status}{}", said.collect::<String>())
        }
    };
    format!("{:>9}  {what}", show::seconds((at - past.began_at()).max(0) as u64))
}

/// What seatbox measured on a task's branch after this turn.
fn changes(here: &Here, past: &Past) -> Result<Option<store::Measurement>> {
    let Some(turn) = past.began.turn.filter(|_| past.began.task.is_some()) else { return Ok(None) };
    let mut records = here.project.board()?.events_of(turn)?.into_iter().map(|event| event.record);
    Ok(records.find_map(|record| if let Record::Measured(it) = record { Some(it) } else { None }))
}

/// Adds what its log has gained, and says whether more may come.
fn catch_up(past: &mut Past) -> bool {
    let was_running = past.is_running();
    past.steps.extend(past.log.iter_mut().flat_map(store::TurnLog::news));
    was_running && past.end().is_none()
}

fn activity_of(here: &Here, past: &Past) -> Option<ActivityReader> {
    past.log.as_ref().map(|log| ActivityReader::new(&here.host.places.state, log.number))
}

/// `before` is the number of the step before it.
fn print_act(here: &Here, past: &Past, act: &Act, before: u64) {
    let skipped = act.number.saturating_sub(before + 1) as usize;
    if here.json {
        let mut line = json!(act);
        (line["kind"], line["turn"]) = (json!("reported"), json!(past.name));
        return show::json(&line);
    } else if skipped > 0 {
        show::out(format_args!("{:>9}  ({} not kept)", "", text::counted(skipped, "step")));
    }
    let (time, what) = (show::seconds((act.at - past.began_at()).max(0) as u64), act.what);
    let said = if what == store::ActKind::Printed {
        act.text.clone()
    } else {
        format!("{what}: {}", act.text)
    };
    let lines = said.lines().zip([&*time].into_iter().chain(std::iter::repeat("")));
    lines.for_each(|(line, time)| show::out(format_args!("{time:>9}  | {line}")));
}

/// Prints what seatbox measured and, behind a bar, what the CLI reported. As JSON each is one line.
pub fn print_steps(here: &Here, past: &mut Past, follow: bool) {
    if !here.json {
        show::out(format_args!(
            "{}, begun {}: {}",
            past.title(),
            show::time(past.began_at()),
            past.progress()
        ));
    }
    let (mut activity, mut shown, mut number) = (activity_of(here, past), 0, 0);
    loop {
        let goes_on = catch_up(past);
        let mut acts = activity.iter_mut().flat_map(ActivityReader::news).peekable();
        let mut print_until = |at: i64| {
            while let Some(act) = acts.next_if(|act| act.at <= at) {
                print_act(here, past, &act, std::mem::replace(&mut number, act.number));
            }
        };
        for logged in &past.steps[std::mem::replace(&mut shown, past.steps.len())..] {
            print_until(if matches!(logged.step, Step::Began(_)) { 0 } else { logged.at });
            show::report(here.json, logged, |logged| show::out(describe(past, logged)));
        }
        print_until(i64::MAX);
        if !(follow && goes_on) {
            return;
        }
        std::thread::sleep(TICK);
    }
}

pub fn show(here: &Here, turn: Option<&str>, follow: bool) -> Result<()> {
    let (places, project) = (&here.host.places, &here.project);
    let mut past = match turn {
        Some(name) => Past::named(places, project, name)?,
        None => Past::recent(places, project, 1)?
            .into_iter()
            .next()
            .context("nothing has run in this project yet")?,
    };
    if here.json && !follow {
        let mut report = summary(&past);
        (report["steps"], report["changed"]) = (json!(past.steps), json!(changes(here, &past)?));
        report["reported"] =
            json!(activity_of(here, &past).map(|mut it| it.news()).unwrap_or_default());
        show::json(&report);
        return Ok(());
    }
    print_steps(here, &mut past, follow);
    if let Some(changed) = changes(here, &past)?.filter(|_| !here.json) {
        let files = changed.files.iter().chain(&changed.uncommitted).map(|it| &it.path);
        let files =
            Some(text::listed(files)).filter(|it| !it.is_empty()).unwrap_or("nothing".into());
        show::out(format_args!(
            "{} has {}, and changes {files}",
            changed.branch,
            text::counted(changed.commits.len(), "commit")
        ));
    }
    Ok(())
}

pub fn stop(Here { host, project, json }: &Here, turn: &str) -> Result<()> {
    let mut past = Past::named(&host.places, project, turn)?;
    let was_running = past.is_running();
    if let Some(log) = past.log.as_ref().filter(|_| was_running) {
        log.tell(Step::Stopped { by: person().to_string() })
            .with_context(|| format!("cannot stop {}", past.title()))?;
    }
    let deadline = Instant::now() + PATIENCE;
    while catch_up(&mut past) && Instant::now() < deadline {
        std::thread::sleep(TICK);
    }
    ensure!(
        past.progress() != Progress::Running,
        "{} has been told to stop, and has not ended yet. If it is suspended, bring it back with `fg`",
        past.title()
    );
    show::report(*json, &json!({ "turn": past.name, "stopped": was_running }), |_| {
        show::note(format_args!(
            "{} {}",
            past.title(),
            if was_running { "is stopped" } else { "had already ended" }
        ));
    });
    Ok(())
}
