//! Proposals and what became of them. A task is a proposal that names a seat.

use crate::board::check_text;
use crate::chain::About;
use crate::{
    Actor, Assignment, Board, Ending, Error, Event, MAX_TEXT, Measurement, Record, Report, State,
    Turn, Verdict,
};
use serde::Serialize;

const MAX_TITLE: usize = 1000;

#[derive(Clone, Debug, Serialize)]
pub struct Decision {
    pub by: Actor,
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Proposal {
    pub id: i64,
    pub state: State,
    pub author: Actor,
    pub title: String,
    pub body: String,
    pub task: Option<Assignment>,
    pub hash: String,
    pub decision: Option<Decision>,
    pub parked: Option<String>,
    /// What the person added each time that they sent it round again.
    pub notes: Vec<String>,
    pub turn: Option<i64>,
    pub report: Option<Report>,
    pub ending: Option<Ending>,
    pub measured: Option<Measurement>,
    pub review: Option<Decision>,
}

impl Proposal {
    fn from_events(events: &[Event]) -> Option<Self> {
        let (first, rest) = events.split_first()?;
        let Record::Proposed { title, body, task } = first.record.clone() else { return None };
        let mut proposal = Self {
            id: first.about.proposal?,
            state: State::Open,
            author: first.actor.clone(),
            title,
            body,
            task,
            hash: first.hash.clone(),
            decision: None,
            parked: None,
            notes: Vec::new(),
            turn: None,
            report: None,
            ending: None,
            measured: None,
            review: None,
        };
        rest.iter().cloned().for_each(|event| proposal.apply(event));
        Some(proposal)
    }

    fn apply(&mut self, event: Event) {
        let by = event.actor;
        match event.record {
            Record::Decided { verdict, reason, .. } => {
                self.state =
                    if verdict == Verdict::Yes { State::Approved } else { State::Rejected };
                self.decision = Some(Decision { by, verdict, reason });
            }
            Record::Parked { reason } => (self.state, self.parked) = (State::Parked, Some(reason)),
            Record::TurnStarted(_) => {
                (self.state, self.turn) = (State::Running, event.about.turn);
                (self.parked, self.report, self.ending) = (None, None, None);
            }
            Record::Reported(report) => self.report = Some(report),
            Record::Measured(measured) => self.measured = Some(measured),
            Record::TurnEnded(ending) => {
                self.state = match (&ending.failure, &self.report) {
                    (Some(_), _) => State::Failed,
                    (None, Some(Report { done: false, .. })) => State::Blocked,
                    (None, _) => State::Done,
                };
                self.ending = Some(ending);
            }
            Record::Reviewed { verdict, reason, .. } => {
                self.state =
                    if verdict == Verdict::Yes { State::Accepted } else { State::Declined };
                self.review = Some(Decision { by, verdict, reason });
            }
            Record::Requeued { note } => {
                (self.state, self.review) = (State::Approved, None);
                self.notes.extend(Some(note).filter(|note| !note.is_empty()));
            }
            _ => {}
        }
    }

    /// Fails, with the next step that the state does allow, unless `allowed`.
    pub(crate) fn require(&self, allowed: bool, wanted: &'static str) -> Result<(), Error> {
        let id = self.id;
        let remedy = match self.state {
            _ if allowed => return Ok(()),
            _ if self.task.is_none() => "A decision is final".into(),
            State::Open => format!("A person must first run `seatbox approve {id} -m REASON`"),
            State::Approved | State::Parked => format!("Run it with `seatbox task run {id}`"),
            State::Running => "Wait for its turn to end".into(),
            State::Rejected | State::Accepted => "Draft a new one with `seatbox task add`".into(),
            _ => format!("See `seatbox task show {id}`; `seatbox task again {id}` queues it again"),
        };
        let what = if self.task.is_some() { "task" } else { "proposal" };
        Err(Error::WrongState { what, id, state: self.state, wanted, remedy })
    }

    pub(crate) fn about(&self) -> About {
        About { proposal: Some(self.id), ..About::default() }
    }
}

impl Board {
    /// Opens a proposal of a seat's, and returns its id.
    pub fn propose(&self, turn: &Turn, title: &str, body: &str) -> Result<i64, Error> {
        self.open_proposal(&turn.actor(), turn.about(), title, body, None)
    }

    /// Drafts a task for an execute seat, and returns its id.
    pub fn draft(
        &self,
        person: &Actor,
        title: &str,
        body: &str,
        task: Assignment,
    ) -> Result<i64, Error> {
        if !task.seat.executes {
            return Err(Error::Deliberates(task.seat.name));
        }
        self.open_proposal(person, About::default(), title, body, Some(task))
    }

    fn open_proposal(
        &self,
        author: &Actor,
        about: About,
        title: &str,
        body: &str,
        task: Option<Assignment>,
    ) -> Result<i64, Error> {
        check_text("title", title, MAX_TITLE)?;
        if body.len() > MAX_TEXT {
            return Err(Error::TooLong("body", MAX_TEXT));
        }
        self.write(|| {
            let id = self.highest("proposal")? + 1;
            let record = Record::Proposed { title: title.into(), body: body.into(), task };
            self.append(author, About { proposal: Some(id), ..about }, &record).map(|()| id)
        })
    }

    pub(crate) fn history(&self, id: i64) -> Result<Vec<Event>, Error> {
        self.select("WHERE proposal = ? ORDER BY seq", [id])
    }

    pub fn proposal(&self, id: i64) -> Result<Proposal, Error> {
        Proposal::from_events(&self.history(id)?).ok_or(Error::NoProposal(id))
    }

    pub fn task(&self, id: i64) -> Result<Proposal, Error> {
        Some(self.proposal(id)?).filter(|found| found.task.is_some()).ok_or(Error::NotATask(id))
    }

    /// The newest `limit` proposals, oldest first.
    pub fn proposals(&self, limit: u32) -> Result<Vec<Proposal>, Error> {
        let after = self.highest("proposal")? - i64::from(limit);
        let events = self.select("WHERE proposal > ? ORDER BY proposal, seq", [after])?;
        let histories = events.chunk_by(|a, b| a.about.proposal == b.about.proposal);
        Ok(histories.filter_map(Proposal::from_events).collect())
    }

    /// The only way to approve or reject. Returns the proposal as it was decided.
    pub fn decide(
        &self,
        person: &Actor,
        id: i64,
        verdict: Verdict,
        reason: &str,
    ) -> Result<Proposal, Error> {
        check_text("reason", reason, MAX_TEXT)?;
        self.write(|| {
            let proposal = self.proposal(id)?;
            proposal.require(proposal.state == State::Open, "decided again")?;
            let record =
                Record::Decided { verdict, reason: reason.into(), covers: proposal.hash.clone() };
            self.append(person, proposal.about(), &record)?;
            self.proposal(id)
        })
    }

    /// Accepts or declines a task's result. Declining also withdraws one that has not run.
    pub fn review(
        &self,
        person: &Actor,
        id: i64,
        verdict: Verdict,
        reason: &str,
    ) -> Result<(), Error> {
        self.write(|| {
            let task = self.task(id)?;
            let withdrawn = verdict == Verdict::No && task.state.is_runnable();
            task.require(task.state.awaits_review() || withdrawn, "reviewed")?;
            let tip = task.measured.as_ref().map(|measured| measured.tip.clone());
            self.append(
                person,
                task.about(),
                &Record::Reviewed { verdict, reason: reason.into(), tip },
            )
        })
    }

    pub fn requeue(&self, person: &Actor, id: i64, note: &str) -> Result<(), Error> {
        self.write(|| {
            let task = self.task(id)?;
            task.require(
                task.state.awaits_review() || task.state == State::Declined,
                "queued again",
            )?;
            self.append(person, task.about(), &Record::Requeued { note: note.into() })
        })
    }
}
