//! What happens to a task between and after its turns.

use crate::{
    Actor, Assignment, Board, Check, Checked, Error, Measurement, Opinion, Proposal, Record, State,
    Verdict,
};

impl Board {
    /// Accepts or declines the results of all of `ids`, or of none. Declining also withdraws a task that
    /// has not run.
    pub fn review(
        &self,
        person: &Actor,
        ids: &[i64],
        verdict: Verdict,
        reason: &str,
    ) -> Result<(), Error> {
        let review = |id: &i64| {
            let task = self.task(*id)?;
            let withdrawn = verdict == Verdict::No && task.state.is_runnable();
            let wanted = if verdict == Verdict::Yes { "accepted" } else { "rejected" };
            task.require(task.state.awaits_review() || withdrawn, wanted)?;
            self.append(person, task.about(), &reviewed(&task, verdict, reason, None))
        };
        self.write(|| ids.iter().try_for_each(review))
    }

    /// Accepts `task` as it was read, which the person's `commit` now holds.
    pub fn note_merged(
        &self,
        person: &Actor,
        task: &Proposal,
        reason: &str,
        commit: &str,
    ) -> Result<(), Error> {
        self.write(|| {
            self.append(person, task.about(), &reviewed(task, Verdict::Yes, reason, Some(commit)))
        })
    }

    /// Queues a task again. `change` may give it other grants or another check, which this approves.
    pub fn requeue<E: From<Error>>(
        &self,
        person: &Actor,
        id: i64,
        note: &str,
        change: impl FnOnce(&Assignment) -> Result<Option<Assignment>, E>,
    ) -> Result<Proposal, E> {
        let changed = self.task(id)?.task.as_ref().map(change).transpose()?.flatten();
        Ok(self.write(|| {
            let task = self.task(id)?;
            task.require(
                task.state.awaits_review() || task.state == State::Declined,
                "queued again",
            )?;
            self.append(
                person,
                task.about(),
                &Record::Requeued { note: note.into(), task: changed, check_only: false },
            )?;
            self.task(id)
        })?)
    }

    /// Records the branch as it is now, and queues the task's check if it has one. `check` takes the place of that.
    pub fn recheck(
        &self,
        person: &Actor,
        id: i64,
        measured: Measurement,
        check: Option<Check>,
    ) -> Result<Proposal, Error> {
        self.write(|| {
            let task = self.task(id)?;
            task.require(task.state.awaits_review() || task.state == State::Checking, "checked")?;
            self.append(&Actor::Seatbox, task.about(), &Record::Measured(measured))?;
            let changed = check.zip(task.task.clone());
            let changed = changed.map(|(check, task)| Assignment { check: Some(check), ..task });
            if changed.is_some() || task.check().is_some() {
                let record = Record::Requeued { note: "".into(), task: changed, check_only: true };
                self.append(person, task.about(), &record)?;
            }
            self.task(id)
        })
    }

    /// Says whether the task was under way or waiting.
    pub fn stop(&self, person: &Actor, id: i64) -> Result<bool, Error> {
        self.write(|| {
            let task = self.task(id)?;
            task.require(task.state != State::Open, "stopped")?;
            let is_live = task.state.is_due() || task.state == State::Running;
            is_live.then(|| self.append(person, task.about(), &Record::Stopped {})).transpose()?;
            Ok(is_live)
        })
    }

    /// A check that ends after its task was stopped or withdrawn changes nothing.
    pub fn note_checked(&self, id: i64, checked: Checked) -> Result<(), Error> {
        self.write(|| {
            let task = self.task(id)?;
            let is_awaited = task.state == State::Checking
                && task.measured.as_ref().is_some_and(|measured| measured.tip == checked.tip);
            let record = Record::Checked(checked);
            is_awaited
                .then(|| self.append(&Actor::Seatbox, task.about(), &record))
                .transpose()
                .map(drop)
        })
    }

    pub fn note_opinion(&self, id: i64, opinion: Opinion) -> Result<(), Error> {
        let seat = Actor::Seat(opinion.seat.clone());
        self.write(|| self.append(&seat, self.task(id)?.about(), &Record::Opinion(opinion)))
    }
}

fn reviewed(task: &Proposal, verdict: Verdict, reason: &str, merged: Option<&str>) -> Record {
    let tip = task.measured.as_ref().map(|measured| measured.tip.clone());
    Record::Reviewed { verdict, reason: reason.into(), tip, merged: merged.map(Into::into) }
}
