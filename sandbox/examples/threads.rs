use seatbox_sandbox::watch::{self, Streams};
use seatbox_sandbox::{Access, Error, Exec, PendingSandbox, Plan, Policy, resolve};
use std::path::Path;
use std::thread;
use std::time::Duration;

/// Runs `script` in a sandbox that can write `directory`, and has no network. Returns its output.
fn contained(directory: &Path, script: &str) -> Result<String, Error> {
    let pending = PendingSandbox::open(None)?;
    let mut policy = Policy::new(&pending.layout, Exec::Any);
    seatbox_sandbox::show_system(&mut policy, "example");
    let directory = resolve(directory)?;
    policy.show(&directory, Access::Write, "the example");
    policy.cwd = directory.real;
    policy.program = "/bin/sh".into();
    policy.argv = ["sh", "-c", script].map(Into::into).into();
    let (mut shell, wiring) = watch::start(pending, &Plan::new(policy)?, Streams::Captured(b""))?;
    let ended = watch::until_end(&mut shell, wiring, None, Some(Duration::from_secs(30)))?;
    Ok(String::from_utf8_lossy(&ended.stdout).into())
}

fn main() -> Result<(), Error> {
    seatbox_sandbox::serve_if_helper();
    let scratch = tempfile::tempdir()?;
    let [work, private] = ["work", "private"].map(|name| scratch.path().join(name));
    std::fs::create_dir(&work).and(std::fs::write(&private, "not for the shell"))?;
    thread::scope(|scope| {
        for number in 0..4 {
            let script = format!("echo made > {number}; cat ../private; echo ran");
            let work = &work;
            scope.spawn(move || assert_eq!(contained(work, &script).unwrap(), "ran\n"));
        }
    });
    assert_eq!(work.read_dir()?.count(), 4);
    println!("Four shells each wrote a file, and none could read the one outside.");
    Ok(())
}
