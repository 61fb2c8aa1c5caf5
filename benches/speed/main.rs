//! `cargo bench [-- PART...]` times seatbox beside whichever peers are on PATH.

mod git;
mod start;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

const SEATBOX: &str = env!("CARGO_BIN_EXE_seatbox");

/// A scratch HOME, and a directory to work in.
struct Bench {
    home: PathBuf,
    dir: PathBuf,
    _scratch: tempfile::TempDir,
}

impl Bench {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let [home, dir] = ["home", "work"].map(|name| scratch.path().join(name));
        [&home, &dir].iter().for_each(|path| std::fs::create_dir(path).unwrap());
        Self { home, dir, _scratch: scratch }
    }

    fn command<S: AsRef<OsStr>>(&self, words: &[S]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_clear().env("HOME", &self.home).current_dir(&self.dir);
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin").stdin(Stdio::null());
        command
    }

    fn shell(&self, script: &str) {
        assert!(self.command(&["bash", "-ec", script]).status().unwrap().success(), "{script}");
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median time of each command in milliseconds. They take turns, so that drift hits all alike.
fn race(commands: &mut [Command], rounds: usize) -> Vec<f64> {
    let mut samples = vec![Vec::new(); commands.len()];
    for _ in 0..rounds {
        for (command, samples) in commands.iter_mut().zip(&mut samples) {
            // The kernel tears namespaces down in the background, which would be the next one's cost.
            std::thread::sleep(std::time::Duration::from_millis(10));
            let started = Instant::now();
            let status = command.stdout(Stdio::null()).status().unwrap();
            samples.push(started.elapsed().as_secs_f64() * 1e3);
            assert!(status.success(), "{command:?}");
        }
    }
    samples.into_iter().map(median).collect()
}

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, fn()); 2] = [("start", start::run), ("git", git::run)];
    for (name, run) in parts {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n== {name}");
            run();
        }
    }
}
