//! Mooting's board, which seatbox only reads.

use anyhow::{Context, Result, ensure};
use policy::{GitDirs, Places, private_directory, short_name};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The CLIs that Mooting can seat.
pub const KINDS: [&str; 5] = ["agy", "claude", "codex", "copilot", "gemini"];

pub struct Board {
    db: Connection,
    /// A real path.
    pub path: PathBuf,
}

pub struct Agent {
    pub name: String,
    pub kind: String,
    pub settings: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub capability: Option<String>,
    pub cwd: Option<PathBuf>,
    pub repo: Option<PathBuf>,
    pub model: Option<String>,
    pub extra_argv: Vec<String>,
}

impl Agent {
    pub fn executes(&self) -> bool {
        self.settings.capability.as_deref() == Some("execute")
    }
}

#[derive(Clone)]
pub struct Topic {
    pub id: i64,
    pub slug: String,
    pub title: String,
}

/// Proof that a person approved this task for a seat that may execute, and that this is its turn.
pub struct TwoKeys(());

/// The board that Mooting would use in `dir`, if there is one.
pub fn find(places: &Places, dir: &Path) -> Option<PathBuf> {
    let named = std::env::var_os("MOOTING_DB").filter(|path| !path.is_empty()).map(PathBuf::from);
    let local = Some(dir.join(".mooting/board.db")).filter(|path| path.exists());
    let ending =
        format!("-{}", hex::encode(&Sha256::digest(dir.as_os_str().as_encoded_bytes())[..4]));
    let mut kept = places.home.join(".mooting/boards").read_dir().into_iter().flatten().flatten();
    let kept = || {
        Some(
            kept.find(|entry| entry.file_name().to_string_lossy().ends_with(&ending))?
                .path()
                .join("board.db"),
        )
    };
    named.or(local).or_else(kept).filter(|path| path.exists())
}

impl Board {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            db.busy_timeout(Duration::from_secs(10))?;
            db.execute_batch("SELECT driver_cfg, slug, outcome, worktree FROM agents, topics, wakes, tasks LIMIT 0")?;
            anyhow::Ok(Self { db, path: path.canonicalize()? })
        };
        open().with_context(|| {
            format!(
                "{path:?} is not a Mooting board that seatbox can read (it knows Mooting 0.1.2's)"
            )
        })
    }

    fn all<T>(&self, query: &str, values: impl Params) -> Result<Vec<T>>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        Ok(self
            .db
            .prepare(query)?
            .query_map(values, |row| T::try_from(row))?
            .collect::<Result<_, _>>()?)
    }

    fn holds(&self, query: &str, values: impl Params) -> Result<bool> {
        Ok(self.db.prepare(query)?.exists(values)?)
    }

    /// The seats that a vendor CLI fills.
    pub fn agents(&self) -> Result<Vec<Agent>> {
        let rows: Vec<(String, String, String)> =
            self.all("SELECT name, kind, driver_cfg FROM agents ORDER BY name", [])?;
        let seated = rows.into_iter().filter(|(_, kind, _)| KINDS.contains(&kind.as_str()));
        seated
            .map(|(name, kind, settings)| {
                Ok(Agent { settings: serde_json::from_str(&settings)?, name, kind })
            })
            .collect()
    }

    pub fn topics_of(&self, agent: &str) -> Result<Vec<Topic>> {
        let rows: Vec<(i64, String, String)> = self.all(
            "SELECT id, slug, title FROM topics JOIN seats ON topic_id = id WHERE agent = ?",
            [agent],
        )?;
        Ok(rows.into_iter().map(|(id, slug, title)| Topic { id, slug, title }).collect())
    }

    /// The topic's attachments, which Mooting copies to a directory beside the board.
    pub fn attachments(&self, topic: i64) -> Result<Vec<PathBuf>> {
        let paths: Vec<(String,)> =
            self.all("SELECT path FROM attachments WHERE topic_id = ?", [topic])?;
        let real = paths.into_iter().filter_map(|(path,)| fs::canonicalize(path).ok());
        Ok(real
            .filter(|path| {
                path.is_file() && path.starts_with(self.path.with_file_name("attachments"))
            })
            .collect())
    }

    /// A task's topic, assignee and status.
    pub fn task(&self, id: i64) -> Result<Option<(i64, String, String)>> {
        Ok(self.all("SELECT topic_id, assignee, status FROM tasks WHERE id = ?", [id])?.pop())
    }

    pub fn is_proposal_of(&self, topic: i64, id: i64) -> Result<bool> {
        self.holds("SELECT 1 FROM proposals WHERE id = ? AND topic_id = ?", [id, topic])
    }

    /// The wakes that this seat has open on the topic, newest first. It may have several tasks.
    pub fn pending_wakes(&self, agent: &str, topic: i64) -> Result<Vec<String>> {
        let query = "SELECT id || ' ' || started_at, outcome FROM wakes WHERE agent = ? AND topic_id = ? ORDER BY id DESC LIMIT 64";
        let wakes: Vec<(String, String)> = self.all(query, (agent, topic))?;
        Ok(wakes
            .into_iter()
            .filter(|(_, outcome)| outcome == "pending")
            .map(|(wake, _)| wake)
            .collect())
    }

    /// Turns both keys, if they turn. Refuses a task that Mooting would run outside its own worktree.
    pub fn keys(&self, agent: &Agent, id: i64, cwd: &Path) -> Result<Option<TwoKeys>> {
        let approved = "SELECT coalesce(branch, ''), coalesce(worktree, ''), topics.id FROM tasks
            JOIN topics ON topics.id = tasks.topic_id AND mode = 'work'
            JOIN proposals ON proposals.id = proposal_id AND proposals.status = 'approved'
            JOIN agents ON agents.name = decided_by AND agents.kind = 'human'
            WHERE tasks.id = ? AND assignee = ? AND tasks.status = 'in_progress'";
        let task: Option<(String, String, i64)> =
            self.db.query_row(approved, (id, &agent.name), |row| row.try_into()).optional()?;
        let Some((branch, worktree, topic)) = task.filter(|_| agent.executes()) else {
            return Ok(None);
        };
        // A task's row outlives a Ctrl-C, and so does not show that this is its turn.
        if self.pending_wakes(&agent.name, topic)?.is_empty() {
            return Ok(None);
        }
        let head = GitDirs::of(cwd)
            .filter(|dirs| dirs.own != dirs.common)
            .and_then(|dirs| fs::read_to_string(dirs.own.join("HEAD")).ok());
        let its_own = Path::new(&worktree).canonicalize().is_ok_and(|real| real == cwd)
            && head == Some(format!("ref: refs/heads/{branch}\n"));
        ensure!(
            its_own,
            "task {id} has no worktree of its own, and would run in {cwd:?}. Give the seat a git repository with --repo, rename any branch mooting/task-{id}, and plan the task again"
        );
        Ok(Some(TwoKeys(())))
    }

    fn contained_wakes(&self, places: &Places) -> PathBuf {
        places.state.join("wakes").join(short_name(&self.path))
    }

    /// Notes that these wakes came through a shim, and that no seat may ever see this board.
    pub fn mark_contained(&self, places: &Places, wakes: &[String]) -> Result<()> {
        let path = self.contained_wakes(places);
        private_directory(path.parent().unwrap_or(&path))?;
        private_directory(&places.known_boards())?;
        // It is there already after the first time.
        let _ = std::os::unix::fs::symlink(
            &self.path,
            places.known_boards().join(short_name(&self.path)),
        );
        let lines: String = wakes.iter().map(|wake| format!("{wake}\n")).collect();
        let file = fs::File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .with_context(|| format!("cannot write {path:?}"))
    }

    /// Which of the last week's wakes, up to 200, did not come through a shim.
    pub fn uncontained_wakes(&self, places: &Places) -> Result<Vec<String>> {
        let query = "SELECT wakes.id || ' ' || started_at, agent, slug FROM wakes JOIN topics ON topics.id = topic_id
            WHERE started_at > datetime('now', '-7 days') AND coalesce(detail, '') NOT LIKE '%is not on PATH'
            ORDER BY wakes.id DESC LIMIT 200";
        let contained = fs::read_to_string(self.contained_wakes(places)).unwrap_or_default();
        let contained: std::collections::HashSet<_> = contained.lines().collect();
        let wakes: Vec<(String, String, String)> = self.all(query, [])?;
        let outside =
            wakes.into_iter().rev().filter(|(wake, ..)| !contained.contains(wake.as_str()));
        Ok(outside
            .map(|(wake, agent, slug)| {
                format!("wake {} of {agent} on {slug}", wake.replacen(' ', " at ", 1))
            })
            .collect())
    }
}
