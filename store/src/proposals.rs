//! Proposals and what became of them. A task is a proposal that names a seat.

use crate::board::check_text;
use crate::chain::About;
use crate::{
    Actor, Assignment, Board, Checked, Ending, Error, Event, MAX_TEXT, Measurement, Opinion,
    Record, Report, State, Turn, Verdict,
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
    /// The newest check, which may be of an earlier tip.
    pub checked: Option<Checked>,
    /// How often a failed check has gone back to the seat, since a person last queued the task.
    pub retries: u32,
    pub opinions: Vec<Opinion>,
    pub review: Option<Decision>,
    pub merged: Option<String>,
    /// Whether a person has asked its running turn to stop.
    #[serde(skip)]
    pub is_stopping: bool,
}

impl Proposal {
    fn from_events(mut events: impl Iterator<Item = Event>) -> Option<Self> {
        let first = events.next()?;
        let Record::Proposed { title, body, task } = first.record else { return None };
        let mut proposal = Self {
            id: first.about.proposal?,
            state: State::Open,
            author: first.actor,
            title,
            body,
            task,
            hash: first.hash,
            decision: None,
            parked: None,
            notes: Vec::new(),
            turn: None,
            report: None,
            ending: None,
            measured: None,
            checked: None,
            retries: 0,
            opinions: Vec::new(),
            review: None,
            merged: None,
            is_stopping: false,
        };
        events.for_each(|event| proposal.apply(event));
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
                    _ if std::mem::take(&mut self.is_stopping) => State::Stopped,
                    (Some(_), _) => State::Failed,
                    (None, Some(Report { done: false, .. })) => State::Blocked,
                    (None, _) if self.check().is_some() => State::Checking,
                    (None, _) => State::Done,
                };
                self.ending = Some(ending);
            }
            Record::Checked(checked) => {
                let may_retry = self.check().is_some_and(|check| self.retries < check.retries);
                self.retries += u32::from(!checked.passed && may_retry);
                self.state = match (checked.passed, may_retry) {
                    (true, _) => State::Done,
                    (false, true) => State::Approved,
                    (false, false) => State::Failed,
                };
                self.checked = Some(checked);
            }
            Record::Opinion(opinion) => self.opinions.push(opinion),
            Record::Stopped {} if self.state == State::Running => self.is_stopping = true,
            Record::Stopped {} => self.state = State::Stopped,
            Record::Reviewed { verdict, reason, merged, .. } => {
                self.merged = merged;
                self.state =
                    if verdict == Verdict::Yes { State::Accepted } else { State::Declined };
                self.review = Some(Decision { by, verdict, reason });
            }
            Record::Requeued { note, task, check_only } => {
                (self.state, self.review, self.retries) = (State::Approved, None, 0);
                self.checked = self.checked.take().filter(|_| task.is_none());
                self.task = task.or(self.task.take());
                self.notes.extend(Some(note).filter(|note| !note.is_empty()));
                if let Some(retries) = self.check().filter(|_| check_only).map(|it| it.retries) {
                    (self.state, self.retries) = (State::Checking, retries);
                }
            }
            _ => {}
        }
    }

    pub fn check(&self) -> Option<&crate::Check> {
        self.task.as_ref()?.check.as_ref()
    }

    /// The check of the tip that was last measured.
    pub fn checked_tip(&self) -> Option<&Checked> {
        let tip = &self.measured.as_ref()?.tip;
        self.checked.as_ref().filter(|checked| checked.tip == *tip)
    }

    /// Fails, with the next step that the state does allow, unless `allowed`.
    pub fn require(&self, allowed: bool, wanted: &'static str) -> Result<(), Error> {
        let id = self.id;
        let remedy = match self.state {
            _ if allowed => return Ok(()),
            _ if self.task.is_none() => "A decision is final".into(),
            State::Open => format!("A person must first run `seatbox approve {id} -m REASON`"),
            State::Approved | State::Parked => format!("Run it with `seatbox task run {id}`"),
            State::Running => format!("Wait for its turn to end, or run `seatbox task stop {id}`"),
            State::Checking => format!(
                "`seatbox task run {id}` goes on with a check that was interrupted, and `seatbox task stop {id}` ends it"
            ),
            State::Rejected | State::Accepted => "Begin a new one with `seatbox task start`".into(),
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
        Proposal::from_events(self.history(id)?.into_iter()).ok_or(Error::NoProposal(id))
    }

    pub fn task(&self, id: i64) -> Result<Proposal, Error> {
        let found =
            Proposal::from_events(self.history(id)?.into_iter()).ok_or(Error::NoTask(id))?;
        Some(found).filter(|found| found.task.is_some()).ok_or(Error::NotATask(id))
    }

    /// The newest `limit` proposals, oldest first.
    pub fn proposals(&self, limit: u32) -> Result<Vec<Proposal>, Error> {
        let after = self.highest("proposal")? - i64::from(limit);
        let events = self.select("WHERE proposal > ? ORDER BY proposal, seq", [after])?;
        let (mut events, mut proposals) = (events.into_iter().peekable(), Vec::new());
        while let Some(id) = events.peek().map(|event| event.about.proposal) {
            let history = std::iter::from_fn(|| events.next_if(|event| event.about.proposal == id));
            proposals.extend(Proposal::from_events(history));
        }
        Ok(proposals)
    }

    /// The only way to approve or reject. It decides all of `ids` or none, and returns them as decided.
    pub fn decide(
        &self,
        person: &Actor,
        ids: &[i64],
        verdict: Verdict,
        reason: &str,
    ) -> Result<Vec<Proposal>, Error> {
        check_text("reason", reason, MAX_TEXT)?;
        let decide = |id: &i64| {
            let proposal = self.proposal(*id)?;
            proposal.require(proposal.state == State::Open, "decided again")?;
            let record =
                Record::Decided { verdict, reason: reason.into(), covers: proposal.hash.clone() };
            self.append(person, proposal.about(), &record)?;
            self.proposal(*id)
        };
        self.write(|| ids.iter().map(decide).collect())
    }
}
