//! Runs the command that the person's settings name for a key. It runs on the host, as it would bare.

use policy::{Error, Places, is_out_of_reach, search_path, text};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Returns what it printed. A seat may have changed what is in `written`, so the command may name
/// nothing there, and PATH has nothing there.
pub fn run(command: &str, places: &Places, written: &[PathBuf]) -> Result<String, Error> {
    // The command may hold the key itself, so only its first word is shown.
    let name = command.split_whitespace().next().unwrap_or_default();
    let failed = |what: String| Error::Refused(format!("the key helper `{name}` {what}"));
    let directories =
        search_path().into_iter().filter(|at| is_out_of_reach(&at.join("program"), written));
    let directories: Vec<_> = directories.collect();
    let spelt = command.replace("${HOME}", "~").replace("$HOME", "~");
    let words = shlex::split(&spelt).ok_or_else(|| failed("has an open quote. Mend it".into()))?;
    let parts = words
        .iter()
        .flat_map(|word| word.split(|c: char| c.is_whitespace() || ";|&()<>=`".contains(c)));
    for word in words.iter().map(String::as_str).chain(parts).filter(|word| !word.is_empty()) {
        let is_written = |start: &PathBuf| {
            let found = sandbox::resolve(start.join(places.expand(Path::new(word))))
                .ok()
                .filter(|it| it.exists);
            found.is_some_and(|found| {
                found.hops().any(|hop| written.iter().any(|tree| hop.starts_with(tree)))
            })
        };
        if directories.iter().chain([&places.home]).any(is_written) {
            return Err(failed(format!(
                "uses {word:?}, which a seat could change. Keep that outside the project"
            )));
        }
    }
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).current_dir(&places.home).stdin(Stdio::null());
    let printed = shell.envs(std::env::join_paths(directories).map(|path| ("PATH", path))).output();
    let printed = printed.map_err(|cause| failed(format!("cannot be started: {cause}")))?;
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
