//! `cargo bench [-- PART...]` times seatbox beside whichever peers are on PATH.

mod board;
mod commands;
#[allow(dead_code)]
#[path = "../../tests/e2e/container.rs"]
mod container;
mod files;
mod gateway;
mod git;
mod start;
mod tasks;
mod turns;
mod warm;
#[allow(dead_code)]
#[path = "../../tests/e2e/world.rs"]
mod world;

use std::env;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const PARTS: [(&str, fn()); 14] = [
    ("start", start::start),
    ("work", start::work),
    ("build", start::build),
    ("memory", start::memory),
    ("turns", turns::turns),
    ("doctor", turns::doctor),
    ("gateway", gateway::run),
    ("board", board::run),
    ("tasks", tasks::run),
    ("commands", commands::run),
    ("git", git::run),
    ("files", files::run),
    ("warm", warm::tasks),
    ("kept", warm::runs),
];

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median time of each command in milliseconds. They take turns, so that drift hits all alike.
fn race(commands: &mut [Command], rounds: usize) -> Vec<f64> {
    let mut samples = vec![Vec::new(); commands.len()];
    for round in 0..rounds {
        for at in (0..commands.len()).map(|at| (at + round) % samples.len()).collect::<Vec<_>>() {
            // The kernel tears namespaces down in the background, which would be the next one's cost.
            std::thread::sleep(Duration::from_millis(20));
            let command = commands[at].stdout(Stdio::null()).stderr(Stdio::null());
            let started = Instant::now();
            let status = command.status().unwrap();
            samples[at].push(started.elapsed().as_secs_f64() * 1e3);
            assert!(status.success(), "{command:?}: {:?}", command.stderr(Stdio::piped()).output());
        }
    }
    samples.into_iter().map(median).collect()
}

/// Races the named commands, and prints each beside the first.
fn compare(title: &str, entrants: Vec<(String, Command)>, rounds: usize) {
    let (names, mut commands): (Vec<_>, Vec<_>) = entrants.into_iter().unzip();
    let times = race(&mut commands, rounds);
    println!("{title}");
    for (name, time) in names.iter().zip(&times) {
        println!("  {name:28} {time:9.2} ms {:+9.2} ms {:6.2}x", time - times[0], time / times[0]);
    }
}

fn main() {
    let words: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [role, rest @ ..] = &words[..]
        && role == gateway::CLIENT
    {
        return gateway::client(rest);
    }
    let chosen =
        PARTS.iter().filter(|(name, _)| words.is_empty() || words.contains(&name.to_string()));
    if env::var_os("HOME").is_some() {
        // As the tests run: as an ordinary user, with an empty environment and only loopback.
        let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
        assert!(Command::new(format!("{tests}/install")).status().unwrap().success());
        start::gather_sources();
        let peers = start::PEERS
            .iter()
            .filter_map(|(_, prefix)| which::which(prefix.split(' ').next()?).ok());
        let peers = env::join_paths(peers.map(|peer| peer.with_file_name(""))).unwrap();
        for (name, _) in chosen {
            if ["warm", "kept"].contains(name) {
                assert!(
                    Command::new(format!("{tests}/../benches/projects"))
                        .status()
                        .unwrap()
                        .success()
                );
            }
            // Init's memory is closed to all but root.
            let who = if *name == "memory" { "root" } else { "user" };
            let mut isolated = Command::new(format!("{tests}/isolate"));
            isolated.args([who, "env", &format!("PEERS={}", peers.display())]);
            println!("\n== {name}");
            assert!(
                isolated.arg(env::current_exe().unwrap()).arg(name).status().unwrap().success()
            );
        }
    } else {
        chosen.for_each(|(_, run)| run());
    }
}
