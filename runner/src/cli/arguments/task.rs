//! The grammar of `task`.

use super::grants::GrantFlags;
use clap::{Args, Subcommand};
use std::num::NonZeroUsize;

#[derive(Args)]
pub struct Draft {
    /// A seat that may execute. `start` also takes a CLI's name, such as claude
    pub seat: String,
    /// What to do, in one line
    #[arg(required_unless_present = "from")]
    pub title: Option<String>,
    /// The details, or - to read them from stdin
    #[arg(long, allow_hyphen_values = true, value_name = "TEXT")]
    pub body: Option<String>,
    /// Carry out this approved proposal, with its title and body
    #[arg(long, value_name = "ID")]
    pub from: Option<i64>,
    /// The branch or commit to start at [default: HEAD]
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// What must pass on the branch before the task is done. '' turns a standing check off
    #[arg(long, value_name = "COMMAND")]
    pub check: Option<String>,
    #[command(flatten)]
    pub grants: Box<GrantFlags>,
}

#[derive(Args)]
pub struct Verdicts {
    #[arg(required = true, value_name = "ID")]
    pub ids: Vec<i64>,
    /// Why, for the record
    #[arg(short = 'm', long, default_value = "", hide_default_value = true)]
    pub reason: String,
}

#[derive(Subcommand)]
pub enum TaskCommand {
    /// Give an agent a task, and run it now
    Start(Draft),
    /// Show what a task has committed
    Diff {
        id: i64,
        /// Only the files, with how much each changed
        #[arg(long)]
        stat: bool,
        /// Also show files that look binary
        #[arg(long, conflicts_with = "stat")]
        text: bool,
    },
    /// Merge a task's work into your branch, and remove its worktree and branch
    Merge {
        id: i64,
        /// Do not ask about unfinished work, or files that run by themselves
        #[arg(short, long)]
        yes: bool,
        /// Merge it although its check has not passed
        #[arg(long)]
        force: bool,
        /// Why, for the record
        #[arg(short = 'm', long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// List the tasks
    List,
    /// Show what the agent said of a task, and what seatbox measured
    Show { id: i64 },
    /// Show what a task's seat and check did, step by step
    Logs {
        id: i64,
        /// Go on until the task ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Ask seats that only read to review a task's branch
    Review {
        id: i64,
        /// Seats, or the names of CLIs
        #[arg(required = true, value_name = "SEAT")]
        seats: Vec<String>,
    },
    /// Run a task's check on its branch as that is now, without the agent
    Check {
        id: i64,
        /// A check that takes the place of the task's own, from now on
        command: Option<String>,
    },
    /// End one task, and keep its work
    Stop { id: i64 },
    /// Queue a task for another turn, with a note, more grants or another check
    Again {
        id: i64,
        /// A note for the seat
        #[arg(
            short = 'm',
            long,
            default_value = "",
            hide_default_value = true,
            value_name = "NOTE"
        )]
        reason: String,
        /// A check in the place of the task's own. '' turns that off
        #[arg(long, value_name = "COMMAND")]
        check: Option<String>,
        #[command(flatten)]
        grants: Box<GrantFlags>,
    },
    /// Draft a task for a person to approve, and print its id
    Add(Draft),
    /// Run these tasks, or all that are approved
    Run {
        #[arg(value_name = "ID")]
        ids: Vec<i64>,
        /// How many to run at once [default: 4]
        #[arg(short, long, value_name = "N")]
        jobs: Option<NonZeroUsize>,
    },
    /// Record that the result is good, and leave the merge to you
    Accept(Verdicts),
    /// Record that the result is not wanted, or withdraw a task that has not run
    Reject(Verdicts),
}
