//! The grammar of the command line.

mod grants;
mod inner;
mod task;
mod values;

pub use grants::{GrantFlags, typed_hosts};
pub use inner::Inner;
pub use task::{Draft, TaskCommand};

use clap::{Args, Parser, Subcommand};
use policy::Capability;
use sandbox::Tier;
use std::ffi::OsString;
use std::path::PathBuf;
use values::{capabilities, head_hash};

/// Runs coding agents such as claude and codex in a sandbox that your own tools still work in.
#[derive(Parser)]
#[command(name = "seatbox", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Report as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Let an agent or any program work in this checkout, contained
    Exec(Contain),
    /// Put the checkout back as it was before the last run
    Undo,
    /// Contain a program that may only read
    Run {
        /// deliberate only reads, and execute may write and start programs [default: deliberate]
        #[arg(long, value_parser = capabilities())]
        capability: Option<Capability>,
        #[command(flatten)]
        program: Contain,
    },
    /// Test that the sandbox holds on this machine
    Doctor(Doctor),
    /// Review and apply the hooks and settings that a run changed
    Take(Take),
    /// List what is running here, and what ran lately
    Turns {
        /// Also the older ones
        #[arg(long)]
        all: bool,
    },
    /// Show what a run did, reached and was refused
    Show {
        /// Its name in `seatbox turns`. The default is the newest
        turn: Option<String>,
        /// Go on until it ends
        #[arg(short, long)]
        follow: bool,
    },
    /// End a run, and keep its work
    Stop {
        /// Its name in `seatbox turns`
        turn: String,
    },
    /// Let a running agent reach one more host
    Allow(Allow),
    /// Make this repository's board, which holds its seats and tasks
    Init,
    /// Add, list and remove seats: agents with a name and a model
    #[command(subcommand)]
    Seat(SeatCommand),
    /// Ask several seats one question. They only read
    Wake(Wake),
    /// Have an agent work on a branch of its own, and merge the result
    #[command(subcommand)]
    Task(TaskCommand),
    /// Show the proposals and tasks that wait for your decision
    Proposals {
        /// Also show those that are decided
        #[arg(long)]
        all: bool,
    },
    /// Approve a proposal or a task
    Approve(Decide),
    /// Reject a proposal or a task
    Reject(Decide),
    /// Show the board's events
    Log {
        /// How many of the newest to show
        #[arg(short = 'n', long, default_value_t = 100, value_name = "N")]
        last: u32,
        /// Show every event
        #[arg(long, conflicts_with = "last")]
        all: bool,
    },
    /// Check that nobody has altered the board's record
    Verify {
        /// A hash that it printed earlier, or its first 12 digits, which must still be in the record
        #[arg(long, value_name = "HASH", value_parser = head_hash)]
        head: Option<String>,
    },
    /// Show each seat's turns, failures, time, tokens and cost
    Usage,
    /// Free the space of tasks that are over
    Gc {
        /// Also remove package caches, the copies that `undo` needs, and such worktrees with uncommitted files
        #[arg(long)]
        all: bool,
        /// Only remove the worktree of this merged, accepted or rejected task, whatever it holds
        #[arg(long, value_name = "ID", conflicts_with = "all")]
        task: Option<i64>,
    },
    /// Run your own Mooting with every seat contained
    Mooting {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARG")]
        arguments: Vec<OsString>,
    },
    /// Contain Mooting's seats whenever DIR is first on PATH
    Shims {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Explain what was refused, and how to allow it
    Why(Why),
    /// Test another sandbox against seatbox's checks
    Conformance(Conformance),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
    /// Print the AppArmor profile that seatbox needs on Ubuntu
    #[cfg(target_os = "linux")]
    Apparmor {
        /// Where seatbox is installed [default: this program]
        path: Option<PathBuf>,
    },
    /// Show logins, and add a second account
    #[command(subcommand)]
    Auth(AuthCommand),
    /// Review what a CLI or seat can read, write and reach
    Profile {
        #[command(subcommand)]
        command: ProfileCommand,
        /// Report as Markdown
        #[arg(long, global = true)]
        markdown: bool,
    },
}

#[derive(Subcommand)]
pub enum AuthCommand {
    /// Show each provider's source and expiry, and never a secret
    Status,
    /// Run a CLI's own login
    Login {
        adapter: String,
        /// Keep this login apart, for `seat add --account`
        #[arg(long, value_name = "NAME")]
        account: Option<String>,
        /// More arguments for the CLI's login
        #[arg(last = true)]
        arguments: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum ProfileCommand {
    /// Show the CLIs that seatbox knows, and where each is
    List,
    /// Show what a CLI, seat or profile file can read, write, run and reach
    Show {
        #[arg(value_name = "CLI|SEAT|FILE")]
        subject: String,
        /// The default is a seat's own, or else deliberate
        #[arg(long, value_parser = capabilities())]
        capability: Option<Capability>,
        /// List every path, variable and login, and not a summary
        #[arg(long)]
        all: bool,
        /// Print the kernel's own rules: mounts, Landlock and the syscall filter, or Seatbelt's
        #[arg(long)]
        native: bool,
        /// Print them for this system, and not for this host
        #[arg(long, requires = "native", value_parser = ["macos"])]
        os: Option<String>,
    },
    /// Compare two, and exit 1 if the second is wider. Each may end in :deliberate or :execute
    Diff { before: String, after: String },
    /// Flag grants that break or weaken a promise, and exit 1 if there are any
    Lint {
        /// The default is every adapter, role and standing grant
        #[arg(value_name = "CLI|SEAT|FILE")]
        subjects: Vec<String>,
    },
    /// Print a JSON Schema, for an editor
    Schema {
        #[arg(default_value = "profile", value_parser = ["profile", "role", "config"])]
        kind: String,
    },
}

#[derive(Args)]
pub struct Take {
    /// The files or directories to take. The default is all. At a terminal it asks first
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Only show the changes
    #[arg(long, conflicts_with = "discard")]
    pub show: bool,
    /// Forget the changes, and apply nothing
    #[arg(long)]
    pub discard: bool,
}

#[derive(Args)]
pub struct Allow {
    /// A host, *.DOMAIN, or a group such as npm
    #[arg(value_name = "HOST[:PORT]")]
    pub host: String,
    /// Its name in `seatbox turns`. The default is the one that is running here
    #[arg(long)]
    pub turn: Option<String>,
    /// Also grant it to later turns in this repository, in config.toml
    #[arg(long)]
    pub always: bool,
}

#[derive(Args)]
pub struct Why {
    /// Its name in `seatbox turns`. The default is the newest turn or `run`
    #[arg(conflicts_with_all = ["path", "host"])]
    pub turn: Option<String>,
    /// Say whether this path is in view, without a run
    #[arg(long, conflicts_with = "host")]
    pub path: Option<PathBuf>,
    /// Say whether this host can be reached, without a run
    #[arg(long, value_name = "HOST[:PORT]")]
    pub host: Option<String>,
    /// Ask for this seat or adapter, and not for `run`
    #[arg(long)]
    pub seat: Option<String>,
    /// Ask under this role
    #[arg(long)]
    pub role: Option<String>,
    /// The default is a seat's own, or execute for `run`
    #[arg(long, value_parser = capabilities())]
    pub capability: Option<Capability>,
}

#[derive(Args)]
pub struct Conformance {
    /// The command that starts the other sandbox, to which a program is appended. {worktree} and {git}
    /// stand for a throwaway worktree and its git directory
    #[arg(long, value_name = "COMMAND")]
    pub binding: String,
    /// Test it as a seat that only reads (deliberate), or as one that may write (execute)
    #[arg(long, default_value = "execute", value_parser = capabilities())]
    pub capability: Capability,
}

#[derive(Args)]
pub struct CapabilityFlag {
    /// deliberate only reads, and execute may also work on tasks
    #[arg(long, default_value = "deliberate", value_parser = capabilities())]
    pub capability: Capability,
    /// Allow no more than roles/ROLE.json in the config directory does
    #[arg(long)]
    pub role: Option<String>,
}

#[derive(Args)]
pub struct Contain {
    /// Allow no more than roles/ROLE.json in the config directory does
    #[arg(long)]
    pub role: Option<String>,
    /// The directory to work in
    #[arg(long, default_value = ".")]
    pub dir: PathBuf,
    #[command(flatten)]
    pub tier: TierFlag,
    #[command(flatten)]
    pub grants: GrantFlags,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", help_heading = None::<&str>)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct TierFlag {
    /// Which of the kernel's sandboxes to use. auto takes the best that works
    #[arg(long, default_value = "auto", value_parser = ["auto", "namespaces", "landlock"])]
    tier: String,
}

impl TierFlag {
    pub fn asked(&self) -> Option<Tier> {
        serde_json::from_value(self.tier.as_str().into()).ok()
    }
}

#[derive(Args)]
pub struct Doctor {
    /// The seats or CLIs to test. The default is every seat or, with none, every CLI on PATH
    pub seats: Vec<String>,
    /// Also show, for each seat, which of the kernel's layers holds each promise
    #[arg(short, long)]
    pub verbose: bool,
    /// Also ask each seat's real model once, with your login
    #[arg(long)]
    pub live: bool,
    /// Also write the findings to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Also write a summary to this file as Markdown
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    #[command(flatten)]
    pub tier: TierFlag,
}

#[derive(Subcommand)]
pub enum SeatCommand {
    /// Register a vendor CLI under a name
    Add {
        name: String,
        /// The profile of its CLI, such as claude or codex
        adapter: String,
        #[command(flatten)]
        capability: CapabilityFlag,
        /// The model to ask the CLI for
        #[arg(long)]
        model: Option<String>,
        /// The reasoning effort. One that the CLI cannot take is dropped
        #[arg(long)]
        effort: Option<String>,
        /// A login from `auth login --account`, in place of your usual one
        #[arg(long, value_name = "NAME")]
        account: Option<String>,
    },
    /// Show the seats
    List,
    /// Remove a seat. Its record stays
    Remove { name: String },
}

#[derive(Args)]
pub struct Wake {
    /// Seats, or the names of CLIs
    #[arg(required = true)]
    pub seats: Vec<String>,
    /// What to ask, or - to read it from stdin
    #[arg(long, allow_hyphen_values = true, value_name = "TEXT")]
    pub prompt: String,
    /// Go on with each seat's last session
    #[arg(long)]
    pub resume: bool,
}

#[derive(Args)]
pub struct Decide {
    #[arg(required = true, value_name = "ID")]
    pub ids: Vec<i64>,
    /// Why, for the record
    #[arg(short = 'm', long)]
    pub reason: String,
}
