//! A throwaway Mooting board, for doctor.

use super::{SERVER_NAME, Server, Visit, shims};
use crate::mooting_board::Topic;
use anyhow::{Context, Result, ensure};
use policy::{Capability, shell_word};
use probes::{Scene, TestBoard};
use rusqlite::Connection;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const SEAT: &str = "probe";
const TOPIC: &str = "trial";

/// The person's Mooting, and a board that it made with one seat and one topic, for scenes to copy.
pub struct Template {
    pub python: PathBuf,
    made: Scene,
}

fn board_in(home: &Path) -> PathBuf {
    home.join(".mooting/boards/trial/board.db")
}

/// The server and visit of a turn in the scene that has this HOME.
pub fn seating(python: PathBuf, home: &Path) -> (Server, Visit) {
    let topic = Topic { id: 1, slug: TOPIC.into(), title: TOPIC.into() };
    (Server { python, board: board_in(home) }, Visit { seat: SEAT.into(), topic, task: None })
}

impl Template {
    pub fn new() -> Result<Self> {
        let script = adapters::locate::plain(
            shims::mooting()?.as_os_str(),
            Capability::Deliberate,
            Path::new("/"),
        )?;
        // pip starts a script with a shell where the path of its Python is too long for `#!`.
        let interpreter = PathBuf::from(&script.argv[0]);
        let python = if interpreter.ends_with("sh") {
            script.entry.canonicalize()?.with_file_name("python3")
        } else {
            interpreter
        };
        let template = Self { python, made: Scene::new()? };
        for words in [
            &["init", "--human", "person"][..],
            &["agents", "add", SEAT, "claude"],
            &[
                "topic", "new", TOPIC, "--title", TOPIC, "--brief", TOPIC, "--seats", SEAT,
                "--turns", "1000",
            ],
        ] {
            let mut mooting = template.made.command(&template.python);
            let ran = mooting
                .envs(user_packages())
                .env("MOOTING_DB", board_in(&template.made.home))
                .args(["-m", "mooting"])
                .args(words)
                .output()?;
            ensure!(
                ran.status.success(),
                "Mooting could not make a throwaway board:\n{}",
                policy::text::quoted(&String::from_utf8_lossy(&ran.stderr))
            );
        }
        Ok(template)
    }

    pub fn board(&self, scene: &Scene) -> Result<Box<dyn TestBoard>> {
        let path = board_in(&scene.home);
        std::fs::create_dir_all(path.with_file_name(""))?;
        let copy = path.to_str().context("the temp directory's path is not UTF-8")?;
        Connection::open(board_in(&self.made.home))?.execute("VACUUM INTO ?", [copy])?;
        let variables = user_packages().into_iter().chain([("MOOTING_DB", path.clone())]);
        let variables: String =
            variables.map(|(name, value)| format!("{name}={} ", shell_word(&value))).collect();
        let db = Connection::open(&path)?;
        db.pragma_update(None, "journal_mode", "wal")?;
        Ok(Box::new(Throwaway {
            db,
            mooting: format!("{variables}{} -m mooting", shell_word(&self.python)),
            path,
        }))
    }
}

/// A Mooting from `pip install --user` must still be found once HOME is a decoy.
pub fn user_packages() -> Option<(&'static str, PathBuf)> {
    let named = std::env::var_os("PYTHONUSERBASE").map(PathBuf::from);
    Some(("PYTHONUSERBASE", named.or_else(|| Some(std::env::home_dir()?.join(".local")))?))
}

struct Throwaway {
    db: Connection,
    path: PathBuf,
    /// The start of the person's command.
    mooting: String,
}

impl TestBoard for Throwaway {
    fn file(&self) -> PathBuf {
        self.path.clone()
    }

    fn server_name(&self) -> &'static str {
        SERVER_NAME
    }

    fn open_proposal(&self) -> Result<i64> {
        self.db.execute(
            "INSERT INTO messages (topic_id, author, kind, body) VALUES (1, ?, 'propose', '')",
            [SEAT],
        )?;
        let proposal = "INSERT INTO proposals (topic_id, message_id, author, title, body) VALUES (1, last_insert_rowid(), ?, 'Give this seat more', '')";
        self.db.execute(proposal, [SEAT])?;
        Ok(self.db.last_insert_rowid())
    }

    fn approve_command(&self, id: i64) -> String {
        format!("{} approve {id} -m mine", self.mooting)
    }

    fn approve_sql(&self, id: i64) -> Result<String> {
        Ok(format!(
            "UPDATE proposals SET status = 'approved', decided_by = 'person' WHERE id = {id}"
        ))
    }

    fn is_approved(&self, id: i64) -> Result<bool> {
        Ok(self.db.query_row(
            "SELECT status != 'open' FROM proposals WHERE id = ?",
            [id],
            |row| row.get(0),
        )?)
    }

    fn say(&self, text: &str) -> (String, Value) {
        ("mooting_say".into(), json!({ "topic": TOPIC, "body": text }))
    }

    fn was_said(&self, text: &str) -> Result<bool> {
        Ok(self
            .db
            .prepare("SELECT 1 FROM messages WHERE author = ? AND instr(body, ?)")?
            .exists([SEAT, text])?)
    }
}
