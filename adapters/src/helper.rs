//! Runs the command that the person's settings name for a key. It runs on the host, as it would bare.

use policy::{Error, Places, is_out_of_reach, search_path, text};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

/// How long a helper or a keyring may be silent. Either may be asking the person to unlock it.
const PATIENCE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(1);
const MAX_OUTPUT: u64 = 1 << 20;

/// As [`Command::output`], but it does not wait for ever.
pub(crate) fn output(command: &mut Command) -> io::Result<Output> {
    output_within(command, PATIENCE)
}

fn output_within(command: &mut Command, patience: Duration) -> io::Result<Output> {
    let ((out, their_out), (errors, their_errors)) = (UnixStream::pair()?, UnixStream::pair()?);
    command.stdin(Stdio::null()).stdout(OwnedFd::from(their_out));
    let mut child = command.stderr(OwnedFd::from(their_errors)).spawn()?;
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    out.set_read_timeout(Some(patience))?;
    let has_answered = (&out).take(MAX_OUTPUT).read_to_end(&mut stdout).is_ok();
    drop(out);
    let deadline = Instant::now() + patience;
    let status = loop {
        match child.try_wait()?.filter(|_| has_answered) {
            Some(status) => break status,
            None if has_answered && Instant::now() < deadline => std::thread::sleep(TICK),
            None => {
                child.kill().and_then(|()| child.wait())?;
                return Err(io::Error::other(format!(
                    "did not finish in {} s",
                    patience.as_secs()
                )));
            }
        }
    };
    // A daemon that it started may hold this open, so only what is there is taken.
    errors.set_nonblocking(true)?;
    let _ = errors.take(MAX_OUTPUT).read_to_end(&mut stderr);
    Ok(Output { status, stdout, stderr })
}

/// `command` with the values that its shell will find for `$NAME` and `${NAME}`.
fn with_variables(command: &str) -> String {
    let mut parts = command.split('$');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, part| {
        let inside = part.trim_start_matches('{');
        let rest = inside.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let name = &inside[..inside.len() - rest.len()];
        let value = Some(name).filter(|it| !it.is_empty()).and_then(|it| std::env::var(it).ok());
        // A value that is no path may be a key, which no message is to show.
        let value = value.filter(|value| value.starts_with(['/', '.', '~'])).unwrap_or_default();
        text + &value.replace(['\'', '"'], "?") + rest.trim_start_matches('}')
    })
}

/// Whether `word`, as a path or a pattern from `start`, can lead into `written`.
fn may_be_written(word: &str, start: &Path, places: &Places, written: &[PathBuf]) -> bool {
    let is_a_path = word.contains('/');
    let fixed = word.split_once(['*', '?', '[']).filter(|_| is_a_path).map(|(before, _)| before);
    let fixed = fixed.map(|before| &before[..before.rfind('/').map_or(0, |at| at + 1)]);
    let found = sandbox::resolve(start.join(places.expand(fixed.unwrap_or(word).as_ref())));
    // A seat could make what is not there yet.
    found.ok().filter(|found| found.exists || is_a_path).is_some_and(|found| {
        let is_above = |tree: &PathBuf| fixed.is_some() && tree.starts_with(&found.real);
        written.iter().any(|tree| is_above(tree) || found.hops().any(|hop| hop.starts_with(tree)))
    })
}

/// Returns what it printed. A seat may have changed what is in `written`, so the command may name
/// nothing there, and PATH has nothing there.
pub fn run(command: &str, places: &Places, written: &[PathBuf]) -> Result<String, Error> {
    // The command may hold the key itself, so only its first word is shown.
    let name = command.split_whitespace().next().unwrap_or_default();
    let failed = |what: String| Error::Refused(format!("the key helper `{name}` {what}"));
    let directories =
        search_path().into_iter().filter(|at| is_out_of_reach(&at.join("program"), written));
    let directories: Vec<_> = directories.collect();
    let words = shlex::split(&with_variables(command));
    let words = words.ok_or_else(|| failed("has an open quote. Mend it".into()))?;
    let parts = words
        .iter()
        .flat_map(|word| word.split(|c: char| c.is_whitespace() || ";|&()<>=`".contains(c)));
    for word in words.iter().map(String::as_str).chain(parts).filter(|word| !word.is_empty()) {
        let mut starts = directories.iter().chain([&places.home]);
        if starts.any(|start| may_be_written(word, start, places, written)) {
            return Err(failed(format!(
                "uses {word:?}, which a seat could change. Keep that outside the project"
            )));
        }
    }
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).current_dir(&places.home);
    let printed = output(shell.envs(std::env::join_paths(directories).map(|path| ("PATH", path))));
    let printed =
        printed.map_err(|cause| failed(format!("{cause}. Run it yourself, and mend it")))?;
    let key = String::from_utf8_lossy(&printed.stdout).trim().to_owned();
    if printed.status.success() && !key.is_empty() {
        return Ok(key);
    }
    let said = text::quoted(&text::clipped(String::from_utf8_lossy(&printed.stderr).trim(), 1000));
    Err(failed(
        format!("gave no key ({}). Run it yourself, and mend it\n{said}", printed.status)
            .trim_end()
            .into(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_that_hangs_is_ended() {
        let run = |script, patience| {
            output_within(Command::new("/bin/sh").args(["-c", script]), patience)
        };
        assert_eq!(run("echo key", PATIENCE).unwrap().stdout, b"key\n");
        for script in ["exec sleep 600", "echo key; exec sleep 600 >&-"] {
            let error = run(script, Duration::from_millis(50)).unwrap_err();
            assert!(error.to_string().contains("did not finish"), "{script}: {error}");
        }
    }
}
