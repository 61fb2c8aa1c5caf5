//! Mooting's own board server, run outside the sandbox and narrowed to one seat, topic and task.

use crate::mooting_board::{Board, Topic};
use anyhow::{Context, Result, bail, ensure};
use gateway::mcp::Client;
use gateway::{MAX_WRITES, Tool, Tools, ToolsFactory};
use policy::text;
use serde_json::{Map, Value, json};
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

/// What Mooting's prompts call the board's server.
pub const SERVER_NAME: &str = "mooting";

const PATIENCE: Duration = Duration::from_secs(60);

/// The tools that were read and understood, whether each writes, and the arguments that pass.
const KNOWN: [(&str, bool, &[&str]); 11] = [
    ("mooting_inbox", false, &[]),
    ("mooting_status", false, &[]),
    ("mooting_read", false, &["topic", "after"]),
    ("mooting_tasks", false, &["topic"]),
    ("mooting_say", true, &["topic", "body"]),
    ("mooting_propose", true, &["topic", "title", "body"]),
    ("mooting_vote", true, &["proposal_id", "stance", "rationale"]),
    ("mooting_ask", true, &["topic", "agent", "question"]),
    ("mooting_pass", true, &["topic", "why"]),
    ("mooting_assign", true, &["topic", "agent", "title", "body", "acceptance", "depends_on"]),
    ("mooting_task_update", true, &["task_id", "status", "result"]),
];

/// How to start the server.
#[derive(Clone)]
pub struct Server {
    pub python: PathBuf,
    pub board: PathBuf,
}

/// Who is at the board, and for what.
pub struct Visit {
    pub seat: String,
    pub topic: Topic,
    /// The task that woke the seat.
    pub task: Option<i64>,
}

struct Filter {
    visit: Visit,
    board: Board,
    /// The server ends when this closes, or else with the gateway's process group.
    client: Client,
    writes: u32,
}

impl Server {
    pub fn tools(self, visit: Visit) -> ToolsFactory {
        Box::new(move || {
            let (link, theirs) = UnixStream::pair()?;
            link.set_read_timeout(Some(PATIENCE))?;
            let mut errors = tempfile::tempfile()?;
            let mut server = Command::new(&self.python);
            // Python imports from its working directory, so that must be one that no seat can write.
            server.current_dir("/").env("PYTHONSAFEPATH", "1").env("PYTHONUTF8", "1");
            server
                .args(["-m", "mooting.mcp_server", &format!("--agent={}", visit.seat), "--db"])
                .arg(&self.board);
            server
                .stdin(OwnedFd::from(theirs.try_clone()?))
                .stdout(OwnedFd::from(theirs))
                .stderr(errors.try_clone()?);
            let board = Board::open(&self.board)?;
            server.spawn().with_context(|| format!("cannot run {:?}", self.python))?;
            drop(server);
            let client = Client::connect(link).with_context(|| {
                let mut said = String::new();
                let _ = errors.rewind().and_then(|()| errors.read_to_string(&mut said));
                format!(
                    "Mooting's board server did not start ({})",
                    text::line(said.lines().last().unwrap_or("it said nothing"))
                )
            })?;
            Ok(Box::new(Filter { visit, board, client, writes: 0 }))
        })
    }
}

impl Filter {
    /// Refuses what reaches past the visit. The ids that were checked are the ones that are sent.
    fn pin(&self, allowed: &[&str], arguments: &mut Map<String, Value>) -> Result<()> {
        let Visit { seat, topic, task } = &self.visit;
        arguments.retain(|name, _| allowed.contains(&name.as_str()));
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        if allowed.contains(&"topic") {
            let asked =
                arguments.insert("topic".into(), topic.id.to_string().into()).as_ref().map(text);
            ensure!(
                asked.is_none_or(|asked| asked == topic.slug || asked == topic.id.to_string()),
                "this turn is on the topic {} alone",
                topic.slug
            );
        }
        let mut id = |name: &str| {
            let id: i64 = arguments
                .get(name)
                .map(text)
                .and_then(|id| id.parse().ok())
                .with_context(|| format!("{name} must be a whole number"))?;
            arguments.insert(name.into(), id.into());
            anyhow::Ok(id)
        };
        if allowed.contains(&"proposal_id") {
            ensure!(
                self.board.is_proposal_of(topic.id, id("proposal_id")?)?,
                "that proposal is not on the topic {}",
                topic.slug
            );
        }
        if allowed.contains(&"task_id") {
            let id = id("task_id")?;
            let (_, assignee, status) =
                self.board
                    .task(id)?
                    .filter(|(its, ..)| *its == topic.id)
                    .with_context(|| format!("that task is not on the topic {}", topic.slug))?;
            match arguments.get("status").and_then(Value::as_str) {
                Some("done" | "blocked") => {
                    ensure!(
                        *task == Some(id) && ["in_progress", "done", "blocked"].contains(&&*status),
                        "a seat reports only on the task that woke it, until that is reviewed"
                    )
                }
                Some("accepted") if assignee == *seat => bail!("a seat never accepts its own task"),
                // Mooting allows these to the manager alone, but even after a person has ruled.
                Some("accepted" | "rejected" | "assigned") if task.is_none() => {
                    ensure!(
                        status == "done" || status == "blocked",
                        "task {id} is {status}, and not up for review"
                    );
                }
                _ => bail!(
                    "a worker reports `done` or `blocked`, and a manager reviews in a turn of its own"
                ),
            }
        }
        Ok(())
    }
}

impl Tools for Filter {
    fn list(&self) -> Vec<Tool> {
        self.client
            .tools
            .iter()
            .filter(|tool| KNOWN.iter().any(|(name, ..)| *name == tool.name))
            .cloned()
            .collect()
    }

    fn withheld(&self) -> Vec<String> {
        self.client
            .tools
            .iter()
            .map(|tool| tool.name.clone())
            .filter(|listed| KNOWN.iter().all(|(name, ..)| name != listed))
            .collect()
    }

    fn call(&mut self, name: &str, arguments: Value) -> Result<String> {
        let (_, writes, allowed) =
            KNOWN.iter().find(|(known, ..)| *known == name).context("no such tool")?;
        self.writes = self.writes.saturating_add((*writes).into());
        ensure!(
            !writes || self.writes <= MAX_WRITES,
            "a turn may write to the board {MAX_WRITES} times"
        );
        let mut arguments = serde_json::from_value(arguments)?;
        self.pin(allowed, &mut arguments)?;
        let Topic { id, slug, .. } = self.visit.topic.clone();
        // These two would tell of every topic.
        match name {
            "mooting_inbox" => self.client.call("mooting_read", json!({ "topic": id.to_string() })),
            "mooting_status" => {
                let all = self.client.call(name, json!({}))?;
                let mut lines =
                    all.lines().skip_while(|line| !line.starts_with(&format!("`{slug}` ")));
                let own =
                    lines.next().into_iter().chain(lines.take_while(|line| line.starts_with(' ')));
                Ok(own.collect::<Vec<_>>().join("\n"))
            }
            _ => self.client.call(name, arguments.into()),
        }
    }
}
