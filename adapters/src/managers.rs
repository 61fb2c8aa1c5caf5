//! Sees through version managers' shims and installers' wrapper scripts, which a deliberating
//! seat has no shell to run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

/// Managers with a `versions` directory: the name, its variable and its project file.
const BY_VERSION_FILE: [(&str, &str, &str); 3] = [
    ("pyenv", "PYENV_VERSION", ".python-version"),
    ("rbenv", "RBENV_VERSION", ".ruby-version"),
    ("nodenv", "NODENV_VERSION", ".node-version"),
];
/// Managers that answer `MANAGER which NAME`.
const BY_ASKING: [&str; 4] = ["mise", "asdf", "volta", "rustup"];

pub(crate) enum Shim {
    No,
    For(PathBuf),
    /// A shim that has nothing behind it, so the search goes on along PATH.
    Empty,
}

/// `path` is as found on PATH, `real` is where it leads, and `head` is how that file starts.
pub(crate) fn unshim(path: &Path, real: &Path, head: &str, dir: &Path, may_ask: bool) -> Shim {
    let (Some(name), Some(shims)) = (path.file_name(), path.parent()) else { return Shim::No };
    let in_shims = shims.ends_with("shims") && head.starts_with("#!");
    if let Some((_, variable, file)) =
        BY_VERSION_FILE.iter().find(|(manager, ..)| in_shims && head.contains(manager))
    {
        let root = shims.with_file_name("");
        let files = dir.ancestors().map(|above| above.join(file)).chain([root.join("version")]);
        let small = |file: &PathBuf| {
            file.metadata().is_ok_and(|found| found.is_file() && found.len() < 4096)
        };
        let chosen = env::var(variable)
            .ok()
            .or_else(|| fs::read_to_string(files.into_iter().find(small)?).ok());
        let chosen = chosen.unwrap_or_default();
        let mut programs = chosen
            .split([':', ' ', '\t', '\r', '\n'])
            .filter_map(|version| installed(&root, version));
        return programs
            .find_map(|version| Some(version.join("bin").join(name)).filter(|p| p.exists()))
            .map_or(Shim::Empty, Shim::For);
    }
    let behind = real.file_name().unwrap_or_default().to_string_lossy();
    let is_shim = |manager: &&str| {
        name != *manager
            && (behind.trim_end_matches("-shim") == *manager
                || (in_shims && head.contains(&format!("{manager} exec"))))
    };
    let Some(manager) = BY_ASKING.into_iter().find(is_shim).filter(|_| may_ask) else {
        return Shim::No;
    };
    let beside = Some(real.with_file_name(manager)).filter(|program| program.exists());
    // From `/`, because a project's own settings can have the manager run commands.
    let answer = Command::new(beside.unwrap_or(manager.into()))
        .arg("which")
        .arg(name)
        .current_dir("/")
        .stdin(Stdio::null())
        .output();
    let answer = answer.ok().filter(|answer| answer.status.success());
    answer.map_or(Shim::Empty, |answer| {
        Shim::For(OsString::from_vec(answer.stdout.trim_ascii().into()).into())
    })
}

/// The installed version that `wanted` names, or the newest that it is a prefix of. The name is
/// compared and never joined to a path, since a seat may have written it.
fn installed(root: &Path, wanted: &str) -> Option<PathBuf> {
    let names = root
        .join("versions")
        .read_dir()
        .ok()?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let matching = names.filter(|name| name == wanted || name.starts_with(&format!("{wanted}.")));
    let newest = matching.max_by_key(|name| {
        (name == wanted, name.split('.').map(|part| part.parse::<u32>().ok()).collect::<Vec<_>>())
    });
    Some(root.join("versions").join(newest?))
}

/// The program that a wrapper from pnpm, Homebrew or an installer hands its arguments to.
pub(crate) fn unwrap(script: &Path, head: &str) -> Option<PathBuf> {
    let beside = script.parent()?.to_str()?;
    head.lines().rev().find_map(|line| {
        let words = shlex::split(line)?;
        let [.., target, last] = &words[words.iter().position(|word| word == "exec")?..] else {
            return None;
        };
        let target = PathBuf::from(target.replace("$basedir", beside));
        (last == "$@" && target.is_absolute() && target.is_file()).then_some(target)
    })
}
