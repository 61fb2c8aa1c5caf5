//! The grammar of the command line.

mod grants;
mod task;
mod values;

pub use grants::GrantFlags;
pub use task::{Draft, TaskCommand};

use clap::{Args, Parser, Subcommand};
use policy::Capability;
use sandbox::Tier;
use std::ffi::OsString;
use std::path::PathBuf;
use values::{capabilities, head_hash, one_of};

/// Runs vendor coding CLIs as seats that the operating system contains.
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
    /// Let a program work in this checkout, contained. A vendor CLI asks for no permission
    Exec(Contain),
    /// Put the checkout back as it was before the last run
    Undo,
    /// Contain a program that only reads
    Run {
        /// Whether it only deliberates, or may execute [default: deliberate]
        #[arg(long, value_parser = capabilities())]
        capability: Option<Capability>,
        #[command(flatten)]
        program: Contain,
    },
    /// Prove that seats hold every promise on this host
    Doctor(Doctor),
    /// Show and apply the files that a run changed and seatbox held back
    Take(Take),
    /// List the turns and runs that are running here, and the recent ones
    Turns {
        /// Also the older ones
        #[arg(long)]
        all: bool,
    },
    /// Show what a turn ran, reached, was refused and changed
    Show {
        /// A turn from `turns`. The default is the newest
        turn: Option<String>,
        /// Go on until it ends
        #[arg(short, long)]
        follow: bool,
    },
    /// End a running turn, and keep its work
    Stop {
        /// A turn from `turns`
        turn: String,
    },
    /// Grant a host to a turn that is running
    Allow(Allow),
    /// Make this repository's board
    Init,
    /// Add, list and remove seats
    #[command(subcommand)]
    Seat(SeatCommand),
    /// Run deliberating turns side by side, and print each answer
    Wake(Wake),
    /// Draft, run and review tasks
    #[command(subcommand)]
    Task(TaskCommand),
    /// Show the proposals and tasks that wait for a decision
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
    /// Check the chain of events, and print its head
    Verify {
        /// A head from earlier, or its first 12 digits or more, which must still be in the chain
        #[arg(long, value_name = "HASH", value_parser = head_hash)]
        head: Option<String>,
    },
    /// Show each seat's turns, failures, time, tokens and cost
    Usage,
    /// Free the space of tasks that are over. Branches that were not merged stay
    Gc {
        /// Also remove package caches, and worktrees that hold uncommitted or ignored files
        #[arg(long)]
        all: bool,
        /// Only remove this task's worktree, whatever it holds
        #[arg(long, value_name = "ID", conflicts_with = "all")]
        task: Option<i64>,
    },
    /// Run your own Mooting with every seat contained
    Mooting {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARG")]
        arguments: Vec<OsString>,
    },
    /// Install shims, which contain Mooting's seats whenever DIR is first on PATH
    Shims {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Explain what a turn was refused, or whether a path or host would be
    Why(Why),
    /// Test another sandbox against seatbox's checks
    Conformance(Conformance),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
    /// Print an AppArmor profile that allows this program user namespaces
    #[cfg(target_os = "linux")]
    Apparmor,
    /// Show logins, and add a second account
    #[command(subcommand)]
    Auth(AuthCommand),
    /// Review what adapters and seats can reach
    Profile {
        #[command(subcommand)]
        command: ProfileCommand,
        /// Report as Markdown
        #[arg(long, global = true)]
        markdown: bool,
    },
    #[command(flatten)]
    Inner(Inner),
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
    /// Show the adapters, where each CLI is, and whether it is proved
    List,
    /// Show all that an adapter, seat or profile file can read, write, run and reach
    Show {
        #[arg(value_name = "ADAPTER|SEAT|FILE")]
        subject: String,
        /// The default is a seat's own, or else deliberate
        #[arg(long, value_parser = capabilities())]
        capability: Option<Capability>,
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
        #[arg(value_name = "ADAPTER|SEAT|FILE")]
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
    /// A turn from `turns`. The default is the one that is running here
    #[arg(long)]
    pub turn: Option<String>,
    /// Also grant it to later turns in this repository, in config.toml
    #[arg(long)]
    pub always: bool,
}

#[derive(Args)]
pub struct Why {
    /// A turn from `turns`. The default is the newest turn or `run`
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
    /// The prefix. {worktree} and {git} stand for the throwaway worktree and its git directory
    #[arg(long, value_name = "COMMAND")]
    pub binding: String,
    /// Whose promises to hold it to
    #[arg(long, default_value = "execute", value_parser = capabilities())]
    pub capability: Capability,
}

/// The roles in which seatbox starts its own program.
#[derive(Subcommand)]
pub enum Inner {
    #[command(name = "__files", hide = true)]
    Files,
    #[command(name = "__filters", hide = true)]
    Filters {
        #[arg(allow_hyphen_values = true)]
        names: Vec<String>,
    },
    #[command(name = "__filter", hide = true)]
    Filter {
        url: String,
        #[arg(allow_hyphen_values = true)]
        path: OsString,
    },
    #[command(name = "__probe", hide = true)]
    Probe { orders: String },
    #[command(name = "__session", hide = true)]
    Session {
        terminal: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    #[command(name = "__prove", hide = true)]
    Prove {
        adapter: String,
        #[arg(value_parser = capabilities())]
        capability: Capability,
        #[arg(value_parser = one_of::<Tier>(&["namespaces", "landlock", "seatbelt"]))]
        tier: Tier,
    },
    #[command(name = "__decoy", hide = true)]
    Decoy,
    #[command(name = "__trial", hide = true)]
    Trial { trial: String },
}

#[derive(Args)]
pub struct CapabilityFlag {
    /// Whether it only deliberates, or may execute
    #[arg(long, default_value = "deliberate", value_parser = capabilities())]
    pub capability: Capability,
    /// A ceiling from roles/ROLE.json in the config directory
    #[arg(long)]
    pub role: Option<String>,
}

#[derive(Args)]
pub struct Contain {
    /// A ceiling from roles/ROLE.json in the config directory
    #[arg(long)]
    pub role: Option<String>,
    /// The directory that it reads or, executing, writes
    #[arg(long, default_value = ".")]
    pub dir: PathBuf,
    #[command(flatten)]
    pub tier: TierFlag,
    #[command(flatten)]
    pub grants: GrantFlags,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct TierFlag {
    /// How the kernel is asked to contain it. auto takes the first that works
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
    /// The seats to probe. The default is all of them or, with none, every vendor CLI on PATH
    pub seats: Vec<String>,
    /// Also spend one real turn for each seat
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
