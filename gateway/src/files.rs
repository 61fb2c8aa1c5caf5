//! Read, list and search for a deliberating seat.
//!
//! The work is done by seatbox's own program in a second sandbox with the seat's file policy, so
//! no path from a seat is ever opened outside one.

use super::{Tool, Tools};
use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox::Contained;
use serde::Deserialize;
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const MAX_ANSWER: usize = 100 << 10;
/// The rest of a longer line is passed over.
const MAX_LINE: u64 = 1 << 20;
const MAX_MEMORY: u64 = 1 << 30;
const SHOWN_LINE: usize = 2000;
const PATIENCE: Duration = Duration::from_secs(20);

/// The gateway's end.
pub struct Reader {
    link: BufReader<UnixStream>,
    _sandbox: Contained,
}

impl Reader {
    pub fn start(policy: policy::PolicyBuilder) -> Result<Box<dyn Tools>> {
        let (link, sandbox) = crate::helper::start(policy)?;
        Ok(Box::new(Self { link: BufReader::new(link), _sandbox: sandbox }))
    }
}

impl Tools for Reader {
    fn list(&self) -> Vec<Tool> {
        let within = ("path", "string", "A directory or file. The default is the project.");
        let glob = ("glob", "string", "Only files that match this, such as `*.rs`.");
        let from = ("line", "integer", "The first line to show. The default is 1.");
        vec![
            Tool::new(
                "read_file",
                "Read a text file, with line numbers.",
                1,
                &[("path", "string", "The file."), from],
            ),
            Tool::new(
                "list_files",
                "List the files beneath a directory, less those that git ignores.",
                0,
                &[within, glob],
            ),
            Tool::new(
                "search_files",
                "Find the lines that match a regular expression.",
                1,
                &[("pattern", "string", "The regular expression."), within, glob],
            ),
        ]
    }

    fn call(&mut self, name: &str, arguments: Value) -> Result<String> {
        writeln!(self.link.get_ref(), "{}", json!({ "name": name, "arguments": arguments }))?;
        let mut answer = String::new();
        self.link.read_line(&mut answer)?;
        serde_json::from_str::<Result<String, String>>(&answer)
            .context("the file reader has stopped")?
            .map_err(|cause| anyhow!(cause))
    }
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments")]
enum Call {
    #[serde(rename = "read_file")]
    Read { path: PathBuf, line: Option<usize> },
    #[serde(rename = "list_files")]
    List { path: Option<PathBuf>, glob: Option<String> },
    #[serde(rename = "search_files")]
    Search { pattern: String, path: Option<PathBuf>, glob: Option<String> },
}

/// The sandbox's end: one call on each line of stdin, and one answer on each line of stdout.
pub fn serve() -> Result<()> {
    let most =
        Some(getrlimit(Resource::Data).current.map_or(MAX_MEMORY, |now| now.min(MAX_MEMORY)));
    // A Mac refuses a limit below what the process has already mapped.
    let _ = setrlimit(Resource::Data, Rlimit { current: most, maximum: most });
    for line in io::stdin().lines() {
        let mut answer = Answer { text: String::new(), deadline: Instant::now() + PATIENCE };
        let done =
            serde_json::from_str(&line?).map_err(Into::into).and_then(|call| answer.fill(call));
        let done = done.map(|whole| answer.finish(whole)).map_err(|error| format!("{error:#}"));
        writeln!(io::stdout(), "{}", json!(done))?;
    }
    Ok(())
}

struct Answer {
    text: String,
    deadline: Instant,
}

impl Answer {
    fn has_room(&self) -> bool {
        self.text.len() < MAX_ANSWER && Instant::now() < self.deadline
    }

    fn finish(self, whole: bool) -> String {
        match (whole, self.text.is_empty()) {
            (false, _) => {
                self.text + "[cut short: narrow the request, or read on from a later line]"
            }
            (true, true) => "[nothing]".into(),
            (true, false) => self.text,
        }
    }

    /// Says whether the answer is whole.
    fn fill(&mut self, call: Call) -> Result<bool> {
        let (pattern, path, glob) = match call {
            Call::Read { path, line } => {
                let read = self.add_lines(&path, "", |number, _| number >= line.unwrap_or(1));
                return read.with_context(|| format!("cannot read {path:?}"));
            }
            Call::List { path, glob } => (None, path, glob),
            Call::Search { pattern, path, glob } => {
                (Some(regex::bytes::Regex::new(&pattern)?), path, glob)
            }
        };
        let top = path.unwrap_or_else(|| ".".into());
        top.metadata().with_context(|| format!("cannot open {top:?}"))?;
        let mut only = ignore::overrides::OverrideBuilder::new(&top);
        glob.iter().try_for_each(|glob| only.add(glob).map(drop))?;
        let mut walk = ignore::WalkBuilder::new(&top);
        walk.hidden(false).require_git(false).overrides(only.build()?).sort_by_file_name(Ord::cmp);
        walk.filter_entry(|entry| entry.file_name() != ".git");
        for entry in walk
            .build()
            .flatten()
            .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
        {
            if !self.has_room() {
                return Ok(false);
            }
            let name = entry.path().strip_prefix(".").unwrap_or(entry.path()).display().to_string();
            let Some(pattern) = &pattern else {
                self.text += &(name + "\n");
                continue;
            };
            // A file that is binary or unreadable has no matches.
            if let Ok(false) =
                self.add_lines(entry.path(), &(name + ":"), |_, line| pattern.is_match(line))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn add_lines(
        &mut self,
        path: &Path,
        prefix: &str,
        wanted: impl Fn(usize, &[u8]) -> bool,
    ) -> Result<bool> {
        ensure!(path.metadata()?.is_file(), "it is not a file");
        let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
        ensure!(!file.fill_buf()?.contains(&0), "it is not text");
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            match file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? as u64 {
                0 => break,
                MAX_LINE if !line.ends_with(b"\n") => drop(file.skip_until(b'\n')?),
                _ => {}
            }
            let text = line.strip_suffix(b"\n").unwrap_or(&line);
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            let shown = wanted(number, text);
            if (shown || number % 4096 == 0) && !self.has_room() {
                return Ok(false);
            }
            if shown {
                let text = policy::text::clipped(&String::from_utf8_lossy(text), SHOWN_LINE);
                self.text += &format!("{prefix}{number}: {text}\n");
            }
        }
        Ok(true)
    }
}
