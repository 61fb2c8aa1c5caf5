//! Turns and runs, running or ended: from their logs, and from the board where a log has gone.

use super::Asker;
use crate::turn::Refusals;
use anyhow::{Context, Result, bail};
use policy::Places;
use serde::Serialize;
use store::{Began, Event, Logged, Record, Step, TurnLog};
use worktree::Project;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    Running,
    Done,
    Failed,
    /// A person ended it with `stop`.
    Stopped,
    /// Its keeper died before it could write the end.
    Killed,
}

impl std::fmt::Display for Progress {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

pub struct Past {
    /// A board's turn has its number, and a `run` one like `r12`.
    pub name: String,
    pub began: Began,
    pub steps: Vec<Logged>,
    pub log: Option<TurnLog>,
}

fn key(project: &Project) -> String {
    project.state.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Past {
    fn read(mut log: TurnLog) -> Option<Self> {
        let began = log.began()?;
        Some(Self { name: began.name(log.number), began, steps: log.news(), log: Some(log) })
    }

    /// The logs of this project's turns, newest first.
    fn logs(places: &Places, project: &Project) -> impl Iterator<Item = (TurnLog, Began)> {
        let (logs, key) = (TurnLog::numbers(&places.state).into_iter(), key(project));
        let logs = logs.flat_map(|number| TurnLog::open(&places.state, number));
        logs.filter_map(move |log| {
            log.began().filter(|it| it.project == key).map(|began| (log, began))
        })
    }

    fn from_events(project: &Project, events: Vec<Event>) -> Option<Self> {
        let Event { about, record: Record::TurnStarted(start), .. } = events.first()?.clone()
        else {
            return None;
        };
        let (turn, task, seat) = (about.turn, about.proposal, about.seat);
        let (executes, command) = (start.executing, start.adapter);
        let began = Began {
            project: key(project),
            turn,
            task,
            seat,
            executes,
            command,
            ..Began::default()
        };
        let steps = events.into_iter().flat_map(|Event { at, actor, record, .. }| {
            let steps = match record {
                Record::TurnStarted(_) => vec![Step::Began(began.clone())],
                Record::HostsAllowed { hosts } => {
                    vec![Step::Allowed { hosts, by: actor.to_string() }]
                }
                Record::TurnEnded(store::Ending { failure, refusals, .. }) => {
                    let traffic = serde_json::from_value::<Refusals>(refusals.clone())
                        .unwrap_or_default()
                        .traffic;
                    let reached = traffic.reached.into_iter().map(|host| Step::Reached { host });
                    let refused = traffic.hosts.into_iter().map(|host| Step::Refused { host });
                    let requests = traffic
                        .requests
                        .into_iter()
                        .map(|(request, why)| Step::RefusedRequest { request, why });
                    let end = Step::Ended {
                        status: failure.is_some().into(),
                        failure,
                        notes: Vec::new(),
                        refusals,
                    };
                    reached.chain(refused).chain(requests).chain([end]).collect()
                }
                _ => Vec::new(),
            };
            steps.into_iter().map(move |step| Logged { at, step })
        });
        Some(Self { name: turn?.to_string(), steps: steps.collect(), began, log: None })
    }

    /// The newest `most` in the project, and any older one that still runs. Newest first.
    pub fn recent(places: &Places, project: &Project, most: usize) -> Result<Vec<Self>> {
        let logs = Self::logs(places, project)
            .enumerate()
            .filter(|(at, (log, _))| *at < most || log.is_running());
        let mut all: Vec<_> = logs.filter_map(|(_, (log, _))| Self::read(log)).collect();
        if project.board_path().exists() {
            let board = project.board()?;
            let logged: std::collections::BTreeSet<_> =
                all.iter().filter_map(|it| it.began.turn).collect();
            let turns = board
                .starts(most.try_into().unwrap_or(u32::MAX))?
                .into_iter()
                .filter_map(|it| it.about.turn);
            for turn in turns.filter(|turn| !logged.contains(turn)) {
                all.extend(Self::from_events(project, board.events_of(turn)?));
            }
        }
        all.sort_by_key(|it| std::cmp::Reverse(it.began_at()));
        Ok(all
            .into_iter()
            .enumerate()
            .filter(|(at, it)| *at < most || it.is_running())
            .map(|(_, it)| it)
            .collect())
    }

    /// The turns and checks of a task whose logs are numbered `after` this, oldest first.
    pub fn of_task(places: &Places, project: &Project, id: i64, after: u64) -> Vec<Self> {
        let logs = Self::logs(places, project).take_while(|(log, _)| log.number > after);
        let logs = logs.filter(|(_, began)| began.task == Some(id));
        let mut all = Vec::from_iter(logs.filter_map(|(log, _)| Self::read(log)));
        all.reverse();
        all
    }

    /// A `run` is found from any directory, and a board's turn from its project.
    pub fn named(places: &Places, project: &Project, name: &str) -> Result<Self> {
        let name = name.trim().to_lowercase();
        let found = match (name.strip_prefix('r').map(str::parse), name.parse()) {
            (Some(Ok(number)), _) => TurnLog::open(&places.state, number)
                .ok()
                .and_then(Self::read)
                .filter(|it| it.name == name),
            (_, Ok(turn)) => {
                match Self::logs(places, project).find(|(_, began)| began.turn == Some(turn)) {
                    Some((log, _)) => Self::read(log),
                    None if project.board_path().exists() => {
                        Self::from_events(project, project.board()?.events_of(turn)?)
                    }
                    None => None,
                }
            }
            _ => bail!(
                "{name:?} names no turn. Write one like 7 or r12, as `seatbox turns` shows them"
            ),
        };
        found.with_context(|| format!("there is no turn {name} here. See `seatbox turns`"))
    }

    pub fn began_at(&self) -> i64 {
        self.steps.first().map_or(0, |first| first.at)
    }

    pub fn end(&self) -> Option<&Logged> {
        self.steps.iter().rfind(|logged| matches!(logged.step, Step::Ended { .. }))
    }

    pub fn is_running(&self) -> bool {
        self.end().is_none() && self.log.as_ref().is_some_and(TurnLog::is_running)
    }

    pub fn progress(&self) -> Progress {
        match self.end().map(|end| &end.step) {
            Some(Step::Ended { status: 0, failure: None, .. }) => Progress::Done,
            Some(_) if self.steps.iter().any(|it| matches!(it.step, Step::Stopped { .. })) => {
                Progress::Stopped
            }
            Some(_) => Progress::Failed,
            None if self.is_running() => Progress::Running,
            None => Progress::Killed,
        }
    }

    /// All of them once it has ended, and until then the hosts and requests so far.
    pub fn refusals(&self) -> Refusals {
        let mut so_far = Refusals { offline: self.began.offline, ..Refusals::default() };
        let traffic = &mut so_far.traffic;
        for Logged { step, .. } in &self.steps {
            match step.clone() {
                Step::Ended { refusals, .. } => {
                    return serde_json::from_value(refusals).unwrap_or_default();
                }
                Step::Reached { host } => _ = traffic.reached.insert(host),
                Step::Refused { host } => _ = traffic.hosts.insert(host),
                Step::RefusedRequest { request, why } => _ = traffic.requests.insert(request, why),
                Step::Allowed { hosts, .. } => traffic.forget_refusals(&hosts),
                Step::Began(_) | Step::Stopped { .. } => {}
            }
        }
        so_far
    }

    pub fn asker(&self) -> Asker {
        match (self.began.seat.clone(), self.began.task) {
            (None, None) => Asker::Run,
            (seat, Some(id)) => Asker::Task(seat.unwrap_or_default(), Some(id)),
            (Some(seat), None) => Asker::Seat(seat),
        }
    }

    /// Such as "turn 7 of worker".
    pub fn title(&self) -> String {
        match &self.began.seat {
            Some(seat) => format!("turn {} of {seat}", self.name),
            None if self.began.task.is_some() => format!("the check {}", self.name),
            None => format!("the run {}", self.name),
        }
    }
}
