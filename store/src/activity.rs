//! What a CLI reported of its own work, step by step. It is the seat's word, so it has a file of its own
//! beside the turn's log.
//!
//! When the file is full it takes the place of the one before, so the newest steps are always there.

use crate::turn_log::activity_files;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_FILE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActKind {
    Said,
    Ran,
    Edited,
    /// Another tool.
    Used,
    /// A line of a program's plain output.
    Printed,
}

impl std::fmt::Display for ActKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// This shape is the stored format: add to it, and change nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Act {
    /// Milliseconds since 1970.
    pub at: i64,
    /// From 1. A gap is steps that were not kept.
    pub number: u64,
    pub what: ActKind,
    pub text: String,
}

impl Act {
    pub fn now(number: u64, what: ActKind, text: String) -> Self {
        Self { at: crate::chain::now(), number, what, text }
    }
}

pub struct ActivityWriter {
    files: [PathBuf; 2],
    written: u64,
}

impl ActivityWriter {
    /// `number` is the turn's log's.
    pub fn new(state: &Path, number: u64) -> Self {
        Self { files: activity_files(state, number), written: 0 }
    }

    pub fn append(&mut self, acts: impl Iterator<Item = Act>) -> io::Result<()> {
        let mut lines = String::new();
        for act in acts {
            lines += &(serde_json::to_string(&act)? + "\n");
        }
        let [earlier, newer] = &self.files;
        if self.written > MAX_FILE {
            self.written = fs::rename(newer, earlier).map(|()| 0)?;
        }
        self.written += lines.len() as u64;
        File::options().append(true).create(true).open(newer)?.write_all(lines.as_bytes())
    }
}

pub struct ActivityReader {
    files: [PathBuf; 2],
    open: Option<BufReader<File>>,
    /// A line that has not ended yet.
    partial: Vec<u8>,
    last: u64,
}

impl ActivityReader {
    pub fn new(state: &Path, number: u64) -> Self {
        Self { files: activity_files(state, number), open: None, partial: Vec::new(), last: 0 }
    }

    /// The steps that were added since the last call.
    pub fn news(&mut self) -> Vec<Act> {
        let inode = |file: &File| file.metadata().map(|found| found.ino()).ok();
        // The newer file is opened first, since it may become the older one at any moment.
        let newer = File::open(&self.files[1]).ok();
        let mut acts = self.read();
        if let Some(newer) = newer
            .filter(|it| inode(it) != self.open.as_ref().and_then(|open| inode(open.get_ref())))
        {
            for file in File::open(&self.files[0]).into_iter().chain([newer]) {
                (self.open, self.partial) = (Some(BufReader::new(file)), Vec::new());
                acts.extend(self.read());
            }
        }
        acts
    }

    fn read(&mut self) -> Vec<Act> {
        let mut acts = Vec::new();
        while self
            .open
            .as_mut()
            .is_some_and(|open| open.read_until(b'\n', &mut self.partial).is_ok())
            && self.partial.ends_with(b"\n")
        {
            let act = serde_json::from_slice::<Act>(&std::mem::take(&mut self.partial)).ok();
            acts.extend(
                act.filter(|act| act.number > self.last).inspect(|act| self.last = act.number),
            );
        }
        acts
    }
}
