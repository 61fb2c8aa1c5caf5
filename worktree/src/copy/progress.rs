//! Tells a person at a terminal of a copy that is taking a while.

use std::io::{IsTerminal, Write, stderr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

const FIRST_MILLIS: u64 = 1000;
const EVERY_MILLIS: u64 = 200;

pub struct Progress {
    started: Instant,
    files: AtomicU64,
    /// From the start.
    next_millis: AtomicU64,
}

impl Progress {
    pub fn new() -> Self {
        Self { started: Instant::now(), files: 0.into(), next_millis: FIRST_MILLIS.into() }
    }

    pub fn count_one(&self) {
        let (files, now) =
            (self.files.fetch_add(1, Relaxed), self.started.elapsed().as_millis() as u64);
        let next = self.next_millis.load(Relaxed);
        // Of the threads that find it due, only the first sees the old value.
        if now >= next && self.next_millis.fetch_max(now + EVERY_MILLIS, Relaxed) == next {
            draw(&format!("seatbox: copying the files for the seat: {files} so far"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        (*self.next_millis.get_mut() > FIRST_MILLIS).then(|| draw(""));
    }
}

fn draw(line: &str) {
    // With stderr gone there is nobody to tell.
    let _ = stderr().is_terminal().then(|| write!(stderr(), "\r\x1b[K{line}"));
}
