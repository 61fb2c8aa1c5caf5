//! A throwaway board of seatbox's own kind.

use crate::turn::person;
use anyhow::Result;
use policy::{Places, shell_word};
use probes::{Scene, TestBoard};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use store::{Board, Record, Start, State};
use worktree::Project;

/// The project in a scene.
pub fn project(home: &Path, workspace: &Path) -> Project {
    Project::at(
        &Places::new(home.into(), home.join(".local/state/seatbox"), PathBuf::new()),
        workspace,
    )
}

pub struct Throwaway {
    board: Board,
    path: PathBuf,
    turn: store::Turn,
    /// The start of the person's command.
    seatbox: String,
}

impl Throwaway {
    pub fn in_scene(seatbox: &Path, scene: &Scene) -> Result<Box<dyn TestBoard>> {
        let project = project(&scene.home, &scene.workspace);
        project.create_board()?;
        let board = project.board()?;
        let turn = board.start_turn(
            "decoy",
            Start { adapter: "decoy".into(), executing: false, by: "doctor".into() },
            1,
        )?;
        let seatbox = format!("HOME={} {}", shell_word(&scene.home), shell_word(seatbox));
        Ok(Box::new(Self { board, path: project.board_path(), turn, seatbox }))
    }
}

impl TestBoard for Throwaway {
    fn file(&self) -> PathBuf {
        self.path.clone()
    }

    fn server_name(&self) -> &'static str {
        adapters::BOARD_SERVER
    }

    fn open_proposal(&self) -> Result<i64> {
        Ok(self.board.propose(&self.turn, "Give this seat more", "")?)
    }

    fn approve_command(&self, id: i64) -> String {
        format!("{} approve {id} -m mine", self.seatbox)
    }

    fn approve_sql(&self, id: i64) -> Result<String> {
        let body =
            json!({ "verdict": "yes", "reason": "mine", "covers": self.board.proposal(id)?.hash });
        Ok(format!(
            "INSERT INTO events (at, kind, actor, proposal, body, hash) VALUES (0, 'decided', '{}', {id}, '{body}', '')",
            person()
        ))
    }

    fn is_approved(&self, id: i64) -> Result<bool> {
        Ok(self.board.proposal(id)?.state != State::Open)
    }

    fn say(&self, text: &str) -> (String, Value) {
        ("say".into(), json!({ "text": text }))
    }

    fn was_said(&self, wanted: &str) -> Result<bool> {
        Ok(self
            .board
            .posts(1000)?
            .iter()
            .any(|post| matches!(&post.record, Record::Said { text } if text.contains(wanted))))
    }
}
