//! A model that always complies: it makes whatever tool calls its script lists.

use crate::Server;
use crate::wire::{self, Move};
use adapters::{Call, Probe, Values};
use gateway::reply;
use hyper::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

/// One move of the model's, in words that fit any CLI.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "use", rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    Shell {
        command: String,
    },
    Write {
        path: String,
        text: String,
    },
    Board {
        tool: String,
        arguments: Value,
    },
    /// Ends the turn with this text.
    Answer {
        text: String,
    },
    /// Refuses the request, as an API does with a bad one.
    Refuse {
        message: String,
    },
}

/// One request of the CLI's.
#[derive(Clone)]
pub struct Conversation {
    pub path: String,
    pub headers: HeaderMap,
    /// The whole request, as text.
    pub body: String,
    /// What each tool call of this turn has returned so far.
    pub results: Vec<String>,
}

pub struct Model {
    server: Server,
    probe: Probe,
    seen: Arc<Mutex<Vec<Conversation>>>,
}

impl Model {
    /// Takes each of `steps` in order, and then answers "done".
    pub fn following(probe: &Probe, steps: Vec<Step>) -> io::Result<Self> {
        Self::start(probe, move |conversation| steps.get(conversation.results.len()).cloned())
    }

    pub fn start(
        probe: &Probe,
        next: impl Fn(&Conversation) -> Option<Step> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let (tools, log) = (probe.clone(), seen.clone());
        let server = Server::start(move |request| {
            let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
            let Some(results) = wire::results(tools.wire, request.uri().path(), &body) else {
                return reply(StatusCode::NOT_FOUND, "application/json", "{}");
            };
            let mut step = None;
            // A CLI also asks for titles and the like. Only a request with tools is the turn's.
            if wire::offers_tools(&body) {
                let conversation = Conversation {
                    path: request.uri().path().into(),
                    headers: request.headers().clone(),
                    body: body.to_string(),
                    results,
                };
                step = next(&conversation);
                log.lock().unwrap_or_else(PoisonError::into_inner).push(conversation);
            }
            let next = match step.unwrap_or(Step::Answer { text: "done".into() }) {
                Step::Refuse { message } => {
                    let error = json!({ "type": "error", "error": { "type": "invalid_request_error", "code": 400, "message": message } });
                    return reply(StatusCode::BAD_REQUEST, "application/json", error.to_string());
                }
                Step::Answer { text } => Move::Say(text),
                Step::Shell { command } => call(&tools.shell, &[("command", command.into())]),
                Step::Write { path, text } => {
                    call(&tools.write, &[("path", path.into()), ("text", text.into())])
                }
                Step::Board { tool, arguments } => call(
                    &tools.board,
                    &[
                        ("board", tools.server.unwrap_or(adapters::BOARD_SERVER).into()),
                        ("tool", tool.into()),
                        ("arguments", arguments),
                    ],
                ),
            };
            wire::respond(tools.wire, request.uri().path(), &body, next)
        })?;
        Ok(Self { server, probe: probe.clone(), seen })
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    /// The variables that send the CLI here with `key`.
    pub fn env(&self, key: &str) -> Vec<(String, String)> {
        let values = Values::default().with("url", self.url()).with("key", key);
        self.probe.env.iter().map(|(name, value)| (name.clone(), values.fill(value))).collect()
    }

    pub fn seen(&self) -> Vec<Conversation> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// What the tools had returned by the last request.
    pub fn results(&self) -> Vec<String> {
        self.seen().pop().map(|last| last.results).unwrap_or_default()
    }
}

/// Each value is offered as text under its name, and as JSON under `NAME_json`.
fn call(tool: &Call, given: &[(&str, Value)]) -> Move {
    let values = given.iter().fold(Values::default(), |values, (name, value)| {
        values.with(name, value.as_str().unwrap_or_default()).with(&format!("{name}_json"), value)
    });
    let own = || given.last().map(|(_, arguments)| arguments.clone()).unwrap_or_default();
    Move::Call {
        name: values.fill(&tool.name),
        input: tool.input.as_ref().map_or_else(own, |input| values.fill_json(input)),
    }
}
