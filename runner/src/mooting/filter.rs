//! Mooting's own board server, run outside the sandbox and narrowed to one seat, topic and task.

use super::board::{Board, Topic};
use crate::gateway::{MAX_WRITES, Tool, Tools, ToolsFactory};
use crate::show;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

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
    child: Child,
    link: BufReader<UnixStream>,
    listed: Vec<Tool>,
    requests: u64,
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
            let (board, child) = (
                Board::open(&self.board)?,
                server.spawn().with_context(|| format!("cannot run {:?}", self.python))?,
            );
            drop(server);
            let mut filter = Filter {
                visit,
                board,
                child,
                link: BufReader::new(link),
                listed: Vec::new(),
                requests: 0,
                writes: 0,
            };
            filter.greet().with_context(|| {
                let mut said = String::new();
                let _ = errors.rewind().and_then(|()| errors.read_to_string(&mut said));
                format!(
                    "Mooting's board server did not start ({})",
                    show::line(said.lines().last().unwrap_or("it said nothing"))
                )
            })?;
            Ok(Box::new(filter))
        })
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Filter {
    fn greet(&mut self) -> Result<()> {
        let client = json!({ "name": "seatbox", "version": env!("CARGO_PKG_VERSION") });
        self.ask(
            "initialize",
            json!({ "protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": client }),
        )?;
        self.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
        self.listed = serde_json::from_value(self.ask("tools/list", json!({}))?["tools"].take())?;
        Ok(())
    }

    fn send(&mut self, message: Value) -> Result<()> {
        Ok(self.link.get_ref().write_all(format!("{message}\n").as_bytes())?)
    }

    fn ask(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.requests += 1;
        self.send(json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": parameters }))?;
        for line in self.link.by_ref().lines() {
            let mut message: Value = serde_json::from_str(&line?).unwrap_or_default();
            if message["id"] == self.requests && message.get("method").is_none() {
                ensure!(message.get("error").is_none(), "{}", message["error"]["message"]);
                return Ok(message["result"].take());
            }
        }
        bail!("the board server has stopped")
    }

    fn forward(&mut self, name: &str, arguments: Value) -> Result<String> {
        let result = self.ask("tools/call", json!({ "name": name, "arguments": arguments }))?;
        let text: String = result["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|part| part["text"].as_str())
            .collect();
        if result["isError"] == true { bail!("{text}") } else { Ok(text) }
    }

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
        self.listed
            .iter()
            .filter(|tool| KNOWN.iter().any(|(name, ..)| *name == tool.name))
            .cloned()
            .collect()
    }

    fn withheld(&self) -> Vec<String> {
        self.listed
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
            "mooting_inbox" => self.forward("mooting_read", json!({ "topic": id.to_string() })),
            "mooting_status" => {
                let all = self.forward(name, json!({}))?;
                let mut lines =
                    all.lines().skip_while(|line| !line.starts_with(&format!("`{slug}` ")));
                let own =
                    lines.next().into_iter().chain(lines.take_while(|line| line.starts_with(' ')));
                Ok(own.collect::<Vec<_>>().join("\n"))
            }
            _ => self.forward(name, arguments.into()),
        }
    }
}
