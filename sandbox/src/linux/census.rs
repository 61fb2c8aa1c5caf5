//! Which processes are a sandbox's, and what `/proc` says of them.

use rustix::fs::{Dir, Mode, OFlags, openat};
use rustix::process::Pid;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

pub struct Census {
    proc: OwnedFd,
    init: u32,
    /// For each pid at the last count: the inode that tells it from a later process with the same
    /// number, and whether it descends from init.
    known: HashMap<u32, (u64, bool)>,
}

impl Census {
    /// `init` is its pid as `proc` shows it. It must adopt the orphans among its descendants.
    pub fn new(proc: OwnedFd, init: Pid) -> Self {
        Self { proc, init: init.as_raw_pid() as u32, known: HashMap::new() }
    }

    pub fn of_host(init: Pid) -> Option<Self> {
        Some(Self::new(File::open("/proc").ok()?.into(), init))
    }

    /// Init's descendants.
    pub fn members(&mut self) -> Vec<u32> {
        let names = Dir::read_from(&self.proc).into_iter().flatten().flatten();
        let now: HashMap<u32, u64> = names
            .filter_map(|name| Some((name.file_name().to_str().ok()?.parse().ok()?, name.ino())))
            .collect();
        self.known.retain(|pid, (inode, _)| now.get(pid) == Some(inode));
        for (&pid, &inode) in now.iter().filter(|(pid, _)| **pid != self.init) {
            // A process whose parent ends meanwhile is settled at the next count.
            if let Some(descends) = self.descends(pid) {
                self.known.insert(pid, (inode, descends));
            }
        }
        self.known.iter().filter(|(_, (_, descends))| *descends).map(|(pid, _)| *pid).collect()
    }

    fn descends(&self, mut pid: u32) -> Option<bool> {
        loop {
            match (self.known.get(&pid), pid) {
                (Some((_, descends)), _) => return Some(*descends),
                // A pid namespace's own `/proc` shows nothing else.
                _ if pid == self.init || self.init == 1 => return Some(true),
                (_, 0 | 1) => return Some(false),
                _ => pid = sum(&[self.read(pid, "status")?], &["PPid:"]) as u32,
            }
        }
    }

    pub fn read(&self, pid: u32, file: &str) -> Option<String> {
        let file = openat(&self.proc, format!("{pid}/{file}"), OFlags::CLOEXEC, Mode::empty());
        let mut bytes = Vec::new();
        File::from(file.ok()?).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Adds up the numbers that follow `labels` at the start of lines.
pub fn sum(texts: &[String], labels: &[&str]) -> u64 {
    let value = |line: &str| {
        let mut words = line.split_whitespace();
        labels.contains(&words.next()?).then(|| words.next()?.parse::<u64>().ok())?
    };
    texts.iter().flat_map(|text| text.lines()).filter_map(value).sum()
}
