//! seatbox's own board, as tools. None of them decides, and each acts as the turn's seat.

use super::{Tool, Tools, ToolsFactory};
use anyhow::{Result, ensure};
use policy::text;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::PathBuf;
use store::{Board, Record, Report, Turn};

/// Posts, proposals and reports in one turn.
pub const MAX_WRITES: u32 = 200;
const SHOWN: u32 = 50;
const SHOWN_BYTES: usize = 4000;

pub fn own_board(path: PathBuf, turn: Turn) -> ToolsFactory {
    Box::new(move || Ok(Box::new(OwnBoard { board: Board::open(&path)?, turn, writes: 0 })))
}

struct OwnBoard {
    board: Board,
    turn: Turn,
    writes: u32,
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
enum Call {
    ReadBoard { proposal: Option<i64> },
    Say { text: String },
    Propose { title: String, body: Option<String> },
    Report { status: Status, summary: String },
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Status {
    Done,
    Blocked,
}

impl Tools for OwnBoard {
    fn list(&self) -> Vec<Tool> {
        let mut tools = vec![
            Tool::new(
                "read_board",
                "Read the seats, the newest posts and the newest proposals.",
                0,
                &[("proposal", "integer", "The id of one proposal to read in full.")],
            ),
            Tool::new(
                "say",
                "Post to the board under your own name.",
                1,
                &[("text", "string", "What to say.")],
            ),
            Tool::new(
                "propose",
                "Put a proposal before the person.",
                1,
                &[("title", "string", "One line."), ("body", "string", "The details.")],
            ),
        ];
        let report = [
            ("status", "string", "`done` or `blocked`."),
            ("summary", "string", "What you did, or what is in the way."),
        ];
        tools.extend(
            self.turn.task.map(|_| Tool::new("report", "Say how your task stands.", 2, &report)),
        );
        tools
    }

    fn call(&mut self, name: &str, arguments: Value) -> Result<String> {
        let call = serde_json::from_value(json!({ "name": name, "arguments": arguments }))?;
        if !matches!(call, Call::ReadBoard { .. }) {
            self.writes = self.writes.saturating_add(1);
            ensure!(self.writes <= MAX_WRITES, "a turn may write to the board {MAX_WRITES} times");
        }
        let Self { board, turn, .. } = &*self;
        Ok(match call {
            Call::ReadBoard { proposal: None } => self.overview()?.to_string(),
            Call::ReadBoard { proposal: Some(id) } => {
                summary(&board.proposal(id)?, store::MAX_TEXT).to_string()
            }
            Call::Say { text } => board.say(turn, &text).map(|()| "posted".into())?,
            Call::Propose { title, body } => {
                let id = board.propose(turn, &title, &body.unwrap_or_default())?;
                format!("proposal {id} is open, and waits for the person")
            }
            Call::Report { status, summary } => board
                .report(turn, Report { done: status == Status::Done, summary })
                .map(|()| "recorded".into())?,
        })
    }
}

impl OwnBoard {
    fn overview(&self) -> Result<Value> {
        let posts = self.board.posts(SHOWN)?.into_iter().filter_map(|event| match event.record {
            Record::Said { text } => {
                Some(json!({ "by": event.actor, "text": text::clipped(&text, SHOWN_BYTES) }))
            }
            _ => None,
        });
        Ok(json!({
            "you": self.turn.seat,
            "seats": self.board.seats()?.into_iter().map(|seat| seat.name).collect::<Value>(),
            "posts": posts.collect::<Value>(),
            "proposals": self.board.proposals(SHOWN)?.iter().map(|one| summary(one, SHOWN_BYTES)).collect::<Value>(),
        }))
    }
}

/// Leaves out a task's grants, which may hold a value meant for its own seat alone.
fn summary(proposal: &store::Proposal, limit: usize) -> Value {
    json!({
        "id": proposal.id,
        "state": proposal.state,
        "by": proposal.author,
        "title": proposal.title,
        "body": text::clipped(&proposal.body, limit),
        "task_for": proposal.task.as_ref().map(|task| &task.seat.name),
        "reason": proposal.decision.as_ref().map(|decision| text::clipped(&decision.reason, limit)),
    })
}
