//! The two things that a task runs: its seat's turn, and its check.

use super::{Brief, Host, Job, Mandate, Request};
use anyhow::{Context, Result, ensure};
use gateway::own_board;
use policy::{Capability, Grants, config, text};
use std::path::Path;
use store::{Assignment, Checked, Proposal, State};
use worktree::{Journal, Project};

impl Host {
    /// Whichever of the two the task is due.
    pub fn task(&self, project: &Project, id: i64) -> Result<Request> {
        let task = project.board()?.task(id)?;
        let assignment = task.task.clone().context("not a task")?;
        let grants = self.grants_of(project, id, &assignment)?;
        let mut journal = Journal::for_task(&self.places, project, id)?;
        let is_unchanged = |now: &Proposal| {
            now.hash == task.hash && serde_json::json!(now.task) == serde_json::json!(task.task)
        };
        if let Some(check) = assignment.check.filter(|_| task.state == State::Checking) {
            let keys = project.board()?.start_check(id)?;
            ensure!(is_unchanged(keys.task()), store::Error::Altered(id));
            let shells = ["/bin/bash", "/run/current-system/sw/bin/bash"];
            let shell = shells.into_iter().find(|it| Path::new(it).exists()).unwrap_or("/bin/sh");
            let job = Job::Check(
                [shell, "-c", &format!("exec 2>&1; {}", check.command)].map(Into::into).into(),
            );
            let dir = project.state.join(format!("worktrees/check-{id}"));
            let request = Request::new(
                Mandate::Check(keys.into()),
                project,
                dir,
                Grants { publish: None, ..grants },
                job,
                journal,
            );
            return Ok(Request { role: assignment.seat.role, ..request });
        }
        let profile = self.profiles.get(&assignment.seat.adapter)?;
        let (turn, keys) = project.board()?.start_task(id, self.config.turns_per_hour)?;
        journal.note_turn(project, &turn)?;
        ensure!(is_unchanged(keys.task()), store::Error::Altered(id));
        let (prompt, topic) = (prompt(keys.task(), &turn.seat), format!("task-{id}"));
        let brief = Brief {
            profile,
            seat: assignment.seat,
            prompt,
            topic,
            resume: true,
            ..Brief::default()
        };
        let (mandate, dir) = (Mandate::Task(keys.into()), worktree::task_path(project, id));
        Ok(Request::new(mandate, project, dir, grants, Job::Prompt(brief.into()), journal)
            .with_board(own_board(project.board_path(), turn), None))
    }

    fn grants_of(&self, project: &Project, id: i64, assignment: &Assignment) -> Result<Grants> {
        let approved: Grants = serde_json::from_value(assignment.grants.clone())
            .context("cannot read the task's grants")?;
        let (mut now, profile) = (approved.clone(), self.profiles.get(&assignment.seat.adapter)?);
        config::resolve_paths(&mut now, &[])?;
        ensure!(
            now == approved
                && assignment.needs == serde_json::json!(profile.needs.as_grants(&self.places)),
            "since task {id} was drafted, a granted path has become a link or the profile's [needs] have changed. Draft it again"
        );
        // Nothing is added to what was approved. The config can still hide more, and the role narrow it.
        let Grants { hide, leave_out, .. } = self.standing(project, Some(&assignment.seat.name))?;
        let levels = [Grants { hide, leave_out, ..Grants::default() }, approved];
        self.within_role(project, &assignment.seat, Capability::Execute, levels)
    }
}

/// How a check ended, in a few words.
pub fn verdict(Checked { passed, status, failure, .. }: &Checked) -> String {
    match failure {
        _ if *passed => "passed".into(),
        Some(why) => format!("failed ({why})"),
        None => format!("failed with status {status}"),
    }
}

fn prompt(task: &Proposal, seat: &str) -> String {
    let Proposal { id, title, body, notes, .. } = task;
    let mut prompt = format!(
        "You are the seat {seat}. A person approved task {id} for you. The current directory is its \
         own git worktree: do the work there, commit it on the branch that is checked out, and then \
         call the board's `report` tool to say whether you are done or blocked.\n\n# {title}\n\n{body}"
    );
    prompt.extend(
        notes.iter().map(|note| format!("\n\nThe person sent it back with this note: {note}")),
    );
    prompt.extend(task.check().map(|check| {
        format!(
            "\n\nThe task is done only when this check passes. It runs on a fresh checkout of your last \
             commit, without what you left uncommitted or installed:\n{}",
            text::quoted(&check.command)
        )
    }));
    prompt.extend(task.checked_tip().filter(|checked| !checked.passed).map(|checked| {
        let (verdict, output) = (verdict(checked), text::quoted(&checked.output));
        format!("\n\nOn your last commit the check {verdict}. Mend that, commit, and report again. Its output ended:\n{output}")
    }));
    prompt
}
