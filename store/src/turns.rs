//! Turns: the two keys, the hourly ceiling, and what each seat has used.

use crate::board::check_text;
use crate::chain::now;
use crate::{
    Actor, Board, Ending, Error, Event, MAX_TEXT, Measurement, Proposal, Record, Report, Start,
    State, Turn, Usage, Verdict,
};
use rusqlite::OptionalExtension;
use std::collections::BTreeMap;

const HOUR: i64 = 3_600_000;

/// Proof that a person approved this task for a seat that may execute. Only
/// [`Board::start_task`] and [`Board::start_check`] make one.
#[derive(Debug)]
pub struct TwoKeys(Proposal);

impl TwoKeys {
    pub fn task(&self) -> &Proposal {
        &self.0
    }
}

impl Board {
    /// Starts a turn with no task of this board's, unless the seat is at its hourly `ceiling`.
    pub fn start_turn(&self, seat: &str, start: Start, ceiling: u32) -> Result<Turn, Error> {
        self.write(|| self.begin(seat, None, start, ceiling))
    }

    /// Turns both keys and claims the task, so that no other runner can. At the ceiling the task
    /// is parked.
    pub fn start_task(&self, id: i64, ceiling: u32) -> Result<(Turn, TwoKeys), Error> {
        self.write(|| {
            let task = self.task(id)?;
            task.require(task.state.is_runnable(), "run")?;
            let seat = self.turn_both_keys(&task)?;
            let start = Start { adapter: seat.adapter, executing: true, by: "task run".into() };
            match self.begin(&seat.name, Some(id), start, ceiling) {
                Err(cap @ Error::Ceiling { .. }) => {
                    self.append(
                        &Actor::Seatbox,
                        task.about(),
                        &Record::Parked { reason: cap.to_string() },
                    )?;
                    Ok(Err(cap))
                }
                turn => Ok(Ok((turn?, TwoKeys(task)))),
            }
        })?
    }

    /// The keys for a task's check, which runs what its seat wrote.
    pub fn start_check(&self, id: i64) -> Result<TwoKeys, Error> {
        let task = self.task(id)?;
        task.require(task.state == State::Checking, "checked")?;
        self.turn_both_keys(&task).map(|_| TwoKeys(task))
    }

    /// The task's seat, if that may execute and a person approved the task.
    fn turn_both_keys(&self, task: &Proposal) -> Result<crate::Seat, Error> {
        let drafted = &task.task.as_ref().ok_or(Error::NotATask(task.id))?.seat;
        let seat = self.seat(&drafted.name)?;
        if !seat.executes {
            return Err(Error::Deliberates(seat.name));
        }
        if seat != *drafted || !self.approval_holds(task)? {
            return Err(Error::Altered(task.id));
        }
        Ok(seat)
    }

    /// Whether a person approved this very text, and nothing about the task was edited since.
    fn approval_holds(&self, task: &Proposal) -> Result<bool, Error> {
        let mut approved = false;
        for event in self.history(task.id)? {
            let by_a_person = matches!(event.actor, Actor::Person(_));
            if !self.is_intact(event.seq)? || (event.record.decides() && !by_a_person) {
                return Ok(false);
            }
            approved |= matches!(&event.record, Record::Decided { verdict: Verdict::Yes, covers, .. } if *covers == task.hash);
        }
        Ok(approved)
    }

    fn begin(
        &self,
        seat: &str,
        task: Option<i64>,
        start: Start,
        ceiling: u32,
    ) -> Result<Turn, Error> {
        let clause = "WHERE kind = 'turn_started' AND seat = ? ORDER BY seq DESC LIMIT 1 OFFSET ?";
        let oldest_counted = self.select(clause, (seat, ceiling.saturating_sub(1)))?.pop();
        let wait = if ceiling == 0 {
            HOUR
        } else {
            oldest_counted.map_or(0, |event| event.at + HOUR - now())
        };
        if wait > 0 {
            return Err(Error::Ceiling {
                seat: seat.into(),
                ceiling,
                minutes: (wait + 59_999) / 60_000,
            });
        }
        let turn = Turn { id: self.highest("turn")? + 1, seat: seat.into(), task };
        self.append(&Actor::Seatbox, turn.about(), &Record::TurnStarted(start)).map(|()| turn)
    }

    /// A seat's word on the task that woke it, and on no other.
    pub fn report(&self, turn: &Turn, report: Report) -> Result<(), Error> {
        check_text("summary", &report.summary, MAX_TEXT)?;
        self.write(|| {
            let task = self.task(turn.task.unwrap_or(0))?;
            task.require(
                task.state == State::Running && task.turn == Some(turn.id),
                "reported on",
            )?;
            self.append(&turn.actor(), turn.about(), &Record::Reported(report))
        })
    }

    pub fn note_allowed(&self, by: &Actor, turn: &Turn, hosts: Vec<String>) -> Result<(), Error> {
        self.write(|| self.append(by, turn.about(), &Record::HostsAllowed { hosts }))
    }

    /// The events that started the newest turns, newest first.
    pub fn starts(&self, most: u32) -> Result<Vec<Event>, Error> {
        let clause = "INDEXED BY by_turn WHERE turn > 0 AND kind = 'turn_started' ORDER BY turn DESC LIMIT ?";
        self.select(clause, [most])
    }

    /// Every event of one turn, in order.
    pub fn events_of(&self, turn: i64) -> Result<Vec<Event>, Error> {
        self.select("INDEXED BY by_turn WHERE turn = ? ORDER BY seq", [turn])
    }

    /// Records a measurement, and the turn's end unless that is recorded already.
    pub fn end_turn(
        &self,
        turn: &Turn,
        ending: Ending,
        measured: Option<Measurement>,
    ) -> Result<(), Error> {
        self.write(|| {
            if let Some(measured) = measured {
                self.append(&Actor::Seatbox, turn.about(), &Record::Measured(measured))?;
            }
            if self.ending(Some(turn.id))?.is_some() {
                return Ok(());
            }
            self.append(&Actor::Seatbox, turn.about(), &Record::TurnEnded(ending))
        })
    }

    /// The event that ended a turn, or the newest turn that has ended.
    pub fn ending(&self, turn: Option<i64>) -> Result<Option<Event>, Error> {
        let clause = "INDEXED BY by_turn WHERE turn BETWEEN ? AND ? AND kind = 'turn_ended' ORDER BY turn DESC LIMIT 1";
        Ok(self.select(clause, (turn.unwrap_or(0), turn.unwrap_or(i64::MAX)))?.pop())
    }

    pub fn usage(&self) -> Result<BTreeMap<String, Usage>, Error> {
        let mut statement = self.checked(self.db.prepare("SELECT seat, totals FROM usage"))?;
        let rows = self.checked(statement.query_map([], |row| row.try_into()))?;
        rows.map(|row| {
            let (seat, totals): (String, String) = self.checked(row)?;
            Ok((seat, serde_json::from_str(&totals).map_err(|cause| self.damaged(cause))?))
        })
        .collect()
    }

    pub(crate) fn add_to_usage(&self, seat: &str, record: &Record) -> Result<(), Error> {
        if !Usage::counts(record) {
            return Ok(());
        }
        let stored =
            self.db.query_row("SELECT totals FROM usage WHERE seat = ?", [seat], |row| row.get(0));
        let stored: Option<String> = self.checked(stored.optional())?;
        let usage = stored.map(|text| serde_json::from_str(&text)).transpose();
        let mut usage: Usage = usage.map_err(|cause| self.damaged(cause))?.unwrap_or_default();
        usage.add(record);
        let totals = serde_json::json!(usage).to_string();
        self.checked(self.db.execute("REPLACE INTO usage VALUES (?, ?)", (seat, totals))).map(drop)
    }
}
