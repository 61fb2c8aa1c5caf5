//! The keeper's own entries in a turn's log.

use super::{Job, Mandate, Outcome, Request};
use policy::{Capability, Network, Places, shell_word, text};
use store::{Began, Step, TurnLog};

const MAX_COMMAND: usize = 1000;

/// Returns the log, and the name by which a person knows the turn. A turn runs even where there is no
/// room for its log, and then cannot be shown or reached.
pub fn begin(places: &Places, request: &Request) -> Option<(TurnLog, String)> {
    let on_board = request.journal.on_board();
    let state = on_board.and_then(|(board, _)| board.parent()).unwrap_or(&request.project.state);
    let check = if let Mandate::Check(keys) = &request.mandate { Some(keys.task()) } else { None };
    let command = match &request.job {
        Job::Command(words, _) => {
            Vec::from_iter(words.iter().map(|word| shell_word(word.as_ref()))).join(" ")
        }
        Job::Check(_) => {
            check.and_then(|task| task.check()).map(|it| it.command.clone()).unwrap_or_default()
        }
        job => job.profile(None).map(|profile| profile.name.clone()).unwrap_or_default(),
    };
    let began = Began {
        project: state.file_name().unwrap_or_default().to_string_lossy().into(),
        turn: on_board.map(|(_, turn)| turn.id),
        task: on_board.and_then(|(_, turn)| turn.task).or(check.map(|task| task.id)),
        seat: on_board.map(|(_, turn)| turn.seat.clone()),
        role: request.role.clone(),
        executes: request.mandate.capability() == Capability::Execute,
        offline: request.grants.network == Some(Network::None),
        requests: policy::Rules::of(&request.grants)
            .requests
            .map(|rules| rules.iter().map(ToString::to_string).collect()),
        dir: request.dir.to_string_lossy().into(),
        command: text::clipped(&command, MAX_COMMAND),
    };
    let log = TurnLog::begin(&places.state, began.clone());
    let log =
        log.inspect_err(|cause| tracing::info!(%cause, "cannot begin the turn's log")).ok()?;
    let name = began.name(log.number);
    Some((log, name))
}

pub fn end(log: &TurnLog, Outcome { status, ending, notes, refusals, .. }: &Outcome) {
    let (failure, refusals) = (ending.failure.clone(), serde_json::json!(refusals));
    if let Err(cause) =
        log.append(Step::Ended { status: *status, failure, notes: notes.clone(), refusals })
    {
        tracing::info!(%cause, "cannot end the turn's log");
    }
}
