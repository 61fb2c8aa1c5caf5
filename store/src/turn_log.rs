//! The log of one turn or `run`: a file of JSON lines, in a directory that no seat can reach.
//!
//! It is also how a person reaches a running turn. Its keeper holds a lock on it, from which the
//! kernel gives that process's id. A command appends what the person decided, and wakes the keeper.

use crate::chain::now;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Signal, fcntl_getlk, kill_process};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

/// How many logs are kept, of all projects together.
pub const KEPT_LOGS: u64 = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Began {
    /// The name of the project's directory in seatbox's state.
    pub project: String,
    /// Its id on that project's board, and its task's.
    pub turn: Option<i64>,
    pub task: Option<i64>,
    pub seat: Option<String>,
    pub role: Option<String>,
    pub executes: bool,
    /// Whether its network is `none`.
    pub offline: bool,
    /// The rules for requests: those of its grants, and those of its role.
    pub requests: [Vec<String>; 2],
    pub dir: String,
    pub command: String,
}

impl Began {
    /// What a person calls the turn whose log has this `number`.
    pub fn name(&self, number: u64) -> String {
        self.turn.map_or(format!("r{number}"), |turn| turn.to_string())
    }
}

/// These shapes are the stored format: add to them, and change nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Step {
    Began(Began),
    Reached { host: String },
    Refused { host: String },
    RefusedRequest { request: String, why: String },
    Allowed { hosts: Vec<String>, by: String },
    Stopped { by: String },
    Ended { status: u8, failure: Option<String>, notes: Vec<String>, refusals: Value },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Logged {
    /// Milliseconds since 1970.
    pub at: i64,
    #[serde(flatten)]
    pub step: Step,
}

pub struct TurnLog {
    /// Counts a person's turns and runs, in all projects.
    pub number: u64,
    file: File,
    /// How far [`TurnLog::news`] has read.
    read: u64,
}

/// The older file of a log, and the newer.
pub(crate) fn activity_files(state: &Path, number: u64) -> [PathBuf; 2] {
    ["earlier", "activity"].map(|ending| directory(state).join(format!("{number}.{ending}")))
}

fn directory(state: &Path) -> PathBuf {
    state.join("logs")
}

impl TurnLog {
    /// The turn counts as running for as long as this process lives and keeps the log open.
    pub fn begin(state: &Path, began: Began) -> io::Result<Self> {
        let (place, mut options) = (directory(state), File::options());
        options.read(true).append(true).create(true);
        let open_counter = || options.open(place.join("count"));
        let make_place = || DirBuilder::new().recursive(true).mode(0o700).create(&place);
        let mut counter = open_counter().or_else(|_| make_place().and_then(|()| open_counter()))?;
        // Each append ends at a place of its own, so that place is a number that no other turn has.
        counter.write_all(b".")?;
        let number = counter.stream_position()?;
        let file = options.create_new(true).open(place.join(number.to_string()))?;
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
        let log = Self { number, file, read: 0 };
        log.append(Step::Began(began)).map(|()| log)
    }

    pub fn open(state: &Path, number: u64) -> io::Result<Self> {
        let path = directory(state).join(number.to_string());
        Ok(Self { number, file: File::options().read(true).append(true).open(path)?, read: 0 })
    }

    /// The numbers of the logs that there are, newest first.
    pub fn numbers(state: &Path) -> Vec<u64> {
        let files = directory(state).read_dir().into_iter().flatten().flatten();
        let mut numbers: Vec<u64> =
            files.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        numbers
    }

    /// Removes a log, unless its turn is running. Says whether it did.
    pub fn forget(state: &Path, number: u64) -> bool {
        let has_ended = Self::open(state, number).is_ok_and(|log| !log.is_running());
        // Most turns have no activity.
        activity_files(state, number)
            .iter()
            .filter(|_| has_ended)
            .for_each(|it| drop(fs::remove_file(it)));
        has_ended && fs::remove_file(directory(state).join(number.to_string())).is_ok()
    }

    /// For a fork, which reads on its own from the start. In the keeper, dropping it would free the lock.
    pub fn for_a_fork(&self) -> io::Result<Self> {
        Ok(Self { number: self.number, file: self.file.try_clone()?, read: 0 })
    }

    pub fn append(&self, step: Step) -> io::Result<()> {
        let line = serde_json::to_string(&Logged { at: now(), step })? + "\n";
        (&self.file).write_all(line.as_bytes())
    }

    /// How the turn began, which is quicker to read than the whole.
    pub fn began(&self) -> Option<Began> {
        let mut line = String::new();
        (&self.file)
            .rewind()
            .and_then(|()| BufReader::new(&self.file).read_line(&mut line))
            .ok()?;
        if let Step::Began(began) = serde_json::from_str::<Logged>(&line).ok()?.step {
            Some(began)
        } else {
            None
        }
    }

    /// The whole lines that were added since the last call.
    pub fn news(&mut self) -> Vec<Logged> {
        let (mut bytes, mut chunk) = (Vec::new(), [0; 4096]);
        while let Ok(count @ 1..) = self.file.read_at(&mut chunk, self.read + bytes.len() as u64) {
            bytes.extend(&chunk[..count]);
        }
        bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
        self.read += bytes.len() as u64;
        bytes.split_inclusive(|byte| *byte == b'\n').flat_map(serde_json::from_slice).collect()
    }

    fn keeper(&self) -> Option<Flock> {
        fcntl_getlk(&self.file, &FlockType::WriteLock.into()).ok().flatten()
    }

    /// Whether `process` is its keeper.
    pub fn is_kept_by(&self, process: rustix::process::Pid) -> bool {
        self.keeper().is_some_and(|lock| lock.pid == Some(process))
    }

    pub fn is_running(&self) -> bool {
        self.keeper().is_some()
    }

    /// Appends a person's decision, and has the keeper read it.
    pub fn tell(&self, step: Step) -> io::Result<()> {
        let keeper = self.keeper().ok_or_else(|| io::Error::other("it has ended"))?.pid;
        let keeper = keeper.ok_or_else(|| io::Error::other("it runs in another container"))?;
        self.append(step)?;
        // A process that does not catch this signal ignores it, so a reused id does no harm.
        Ok(kill_process(keeper, Signal::URG)?)
    }
}

impl AsFd for TurnLog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
