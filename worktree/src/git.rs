//! The host's git, run on the real repository with its hooks, monitors and fetching off.

use crate::project::Project;
use anyhow::{Context, Result, bail};
use policy::{OsText, Program};
use serde::{Deserialize, Serialize};
use std::env;
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub const QUIET: [&str; 5] = [
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "gc.auto=0",
    "maintenance.auto=false",
    "checkout.workers=0",
];

#[derive(Clone, Serialize, Deserialize)]
pub struct Git {
    pub program: OsText,
    pub top: OsText,
    /// Where git finds its filters.
    path: OsText,
}

/// A git command that has started.
pub struct Running {
    child: Child,
    what: String,
}

impl Git {
    /// A git for the checkout at `top` that neither is, nor can find, a program that a seat wrote.
    pub fn new(project: &Project, top: &Path, writable: &[PathBuf]) -> Result<Self> {
        let written = [&project.trees, writable, std::slice::from_ref(&project.state)].concat();
        let safe = policy::search_path()
            .into_iter()
            .filter(|directory| policy::is_out_of_reach(&directory.join("_"), &written));
        Ok(Self {
            program: Program::trusted("git", &written)?.into(),
            top: top.into(),
            path: env::join_paths(safe)?.into(),
        })
    }

    /// A PATH on which no seat can have put a program.
    pub fn search_path(&self) -> &Path {
        &self.path
    }

    pub fn at(&self, top: &Path) -> Self {
        Self { top: top.into(), ..self.clone() }
    }

    pub fn command<S: AsRef<OsStr>>(&self, arguments: &[S]) -> Command {
        let mut command = Command::new(&*self.program);
        // `GIT_DIR` and its like would point git elsewhere. Only where its settings are is kept.
        let steering = env::vars_os().map(|(name, _)| name).filter(|name| {
            name.as_encoded_bytes().starts_with(b"GIT_")
                && !name.as_encoded_bytes().starts_with(b"GIT_CONFIG_")
        });
        for name in steering {
            command.env_remove(name);
        }
        command.env("PATH", &*self.path);
        command.envs([
            ("LC_ALL", "C"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_LITERAL_PATHSPECS", "1"),
        ]);
        command
            .arg("-C")
            .arg(&*self.top)
            .args(QUIET.iter().flat_map(|setting| ["-c", setting]))
            .args(arguments);
        // In a group of its own it outlives a Ctrl-C, and so leaves no lock file behind.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start<S: AsRef<OsStr>>(&self, arguments: &[S]) -> Result<Running> {
        Running::start(&mut self.command(arguments))
    }

    pub fn output<S: AsRef<OsStr>>(&self, arguments: &[S]) -> Result<Vec<u8>> {
        self.start(arguments)?.finish()
    }

    /// Runs git with `input`, on the index file `index` if one is named.
    pub fn fed(&self, arguments: &[&str], input: &[u8], index: Option<&Path>) -> Result<Vec<u8>> {
        let mut command = self.command(arguments);
        Running::feeding(command.envs(index.map(|index| ("GIT_INDEX_FILE", index))), input)?
            .finish()
    }

    pub fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(self.output(arguments)?.trim_ascii()).into())
    }

    /// Starts a listing, in lines of "XY PATH", of what is uncommitted among `paths` or else anywhere.
    pub fn start_status(&self, paths: &[&Path]) -> Result<Running> {
        let status = [
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--ignore-submodules=all",
            "--",
        ];
        self.start(&[&status.map(Path::new)[..], paths].concat())
    }

    /// The object that `name` stands for, if there is one.
    pub fn object(&self, name: &str) -> Option<String> {
        self.text(&["rev-parse", "--quiet", "--verify", name]).ok()
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        let arguments: Vec<_> = command.get_args().collect();
        let what =
            format!("git {} in {:?}", arguments[2 + 2 * QUIET.len()].display(), arguments[1]);
        Ok(Self { child: command.spawn().with_context(|| format!("cannot run {what}"))?, what })
    }

    /// Starts `command` with all of `input` at hand, so a killed keeper never leaves it half fed.
    pub fn feeding(command: &mut Command, input: &[u8]) -> Result<Self> {
        let mut file = tempfile::tempfile()
            .or_else(|_| tempfile::tempfile_in(&sandbox::scratch::bases()[0]))?;
        file.write_all(input)?;
        file.rewind()?;
        Self::start(command.stdin(file))
    }

    pub fn stdout(&mut self) -> Option<std::process::ChildStdout> {
        self.child.stdout.take()
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        self.finish_allowing(0)
    }

    /// As [`Running::finish`], but `status` is a success too.
    pub fn finish_allowing(self, status: i32) -> Result<Vec<u8>> {
        let output = self.child.wait_with_output()?;
        if ![Some(0), Some(status)].contains(&output.status.code()) {
            let said = String::from_utf8_lossy(output.stderr.trim_ascii());
            bail!(
                "{} failed:\n{}",
                self.what,
                policy::text::quoted(&policy::text::clipped(&said, 1000))
            );
        }
        Ok(output.stdout)
    }
}

/// The fields of output that was asked for with `-z`.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

pub fn split_at(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == separator);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// `paths` as input for an option `-z`.
pub fn joined(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<u8> {
    let ended = |path: &Path| [path.as_os_str().as_encoded_bytes(), b"\0"].concat();
    paths.into_iter().flat_map(|path| ended(path.as_ref())).collect()
}

/// The id in `text`, unless it is the null one: git removes a ref that is set to that.
pub fn object_id(text: &[u8]) -> Option<&str> {
    any_id(text).filter(|id| !is_null(id))
}

pub fn any_id(text: &[u8]) -> Option<&str> {
    let id = str::from_utf8(text.trim_ascii()).ok()?;
    (matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

/// Whether `id` is the one that stands for no object.
pub fn is_null(id: &str) -> bool {
    id.bytes().all(|digit| digit == b'0')
}

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(<OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes))
}

/// The paths in the output of a command with `-z`.
pub fn paths(output: &[u8]) -> impl Iterator<Item = &Path> {
    fields(output).map(path_of)
}
