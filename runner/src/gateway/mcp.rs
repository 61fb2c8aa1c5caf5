//! The tools half of MCP over HTTP: one JSON-RPC request in, one answer out.

use crate::show;
use adapters::Credential;
use anyhow::{Result, anyhow};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::{Method, Request, Response, StatusCode};
use sandbox::egress::{Body, reply};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::Semaphore;

const MAX_REQUEST: usize = 4 << 20;
const MAX_REFUSALS: usize = 64;
/// Requests that are held in memory at once.
const MAX_PENDING: usize = 4;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    pub name: String,
    #[serde(default)]
    pub description: String,
    pub input_schema: Value,
}

impl Tool {
    /// Each parameter is a name, a JSON type and a description. The first `required` must be given.
    pub fn new(
        name: &str,
        description: &str,
        required: usize,
        parameters: &[(&str, &str, &str)],
    ) -> Self {
        let properties: Value = parameters
            .iter()
            .map(|(name, kind, about)| (*name, json!({ "type": kind, "description": about })))
            .collect();
        let required: Vec<_> = parameters[..required].iter().map(|(name, ..)| name).collect();
        let input_schema =
            json!({ "type": "object", "properties": properties, "required": required });
        Self { name: name.into(), description: description.into(), input_schema }
    }
}

/// A board, or anything else that offers a seat tools. It knows which seat it serves.
pub trait Tools: Send {
    fn list(&self) -> Vec<Tool>;
    /// The tools that it has and does not list.
    fn withheld(&self) -> Vec<String> {
        Vec::new()
    }
    /// Is only called with a name from `list`.
    fn call(&mut self, name: &str, arguments: Value) -> Result<String>;
}

/// Opens a board inside the gateway's process.
pub type ToolsFactory = Box<dyn FnOnce() -> Result<Box<dyn Tools>>>;

pub struct Server {
    offered: Vec<(Tool, usize)>,
    providers: Vec<Mutex<Box<dyn Tools>>>,
    refused: Mutex<BTreeSet<String>>,
    pending: Semaphore,
    credential: Option<Credential>,
}

impl Server {
    pub fn new(providers: Vec<Box<dyn Tools>>, credential: Option<Credential>) -> Self {
        let offered = providers
            .iter()
            .enumerate()
            .flat_map(|(at, tools)| tools.list().into_iter().map(move |tool| (tool, at)))
            .collect();
        let providers = providers.into_iter().map(Mutex::new).collect();
        Self {
            offered,
            providers,
            refused: Mutex::default(),
            pending: Semaphore::new(MAX_PENDING),
            credential,
        }
    }

    /// The tools that were called and not offered.
    pub fn refused(&self) -> Vec<String> {
        self.refused.lock().map(|names| names.iter().cloned().collect()).unwrap_or_default()
    }

    pub async fn serve(self: Arc<Self>, token: &str, request: Request<Incoming>) -> Response<Body> {
        let refuse = |status, why: &str| reply(status, "text/plain", format!("seatbox: {why}\n"));
        if request
            .headers()
            .get(AUTHORIZATION)
            .is_none_or(|shown| *shown != format!("Bearer {token}"))
        {
            return refuse(StatusCode::UNAUTHORIZED, "the turn's token is missing");
        }
        if request.method() != Method::POST {
            return refuse(StatusCode::METHOD_NOT_ALLOWED, "only POST is served");
        }
        let _turn = self.pending.acquire().await;
        let body = tokio::time::timeout(
            BODY_TIMEOUT,
            Limited::new(request.into_body(), MAX_REQUEST).collect(),
        )
        .await;
        let Ok(Ok(body)) = body else {
            return refuse(
                StatusCode::PAYLOAD_TOO_LARGE,
                "a request has 4 MiB and 30 seconds at most",
            );
        };
        let mut body = Vec::from(body.to_bytes());
        self.credential.iter().for_each(|secret| secret.redact(&mut body));
        let Ok(message @ Value::Object(_)) = serde_json::from_slice(&body) else {
            return refuse(StatusCode::BAD_REQUEST, "send one JSON-RPC object");
        };
        let Some(id) = message.get("id").cloned() else {
            return reply(StatusCode::ACCEPTED, "text/plain", "");
        };
        let server = self.clone();
        let answer = match tokio::task::spawn_blocking(move || server.answer(message)).await {
            Ok(Some(result)) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            _ => {
                json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32601, "message": "no such method" } })
            }
        };
        reply(StatusCode::OK, "application/json", answer.to_string())
    }

    fn answer(&self, message: Value) -> Option<Value> {
        let parameters = &message["params"];
        Some(match message["method"].as_str()? {
            "initialize" => json!({
                "protocolVersion": VERSIONS.iter().find(|known| parameters["protocolVersion"] == **known).unwrap_or(&VERSIONS[0]),
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "seatbox", "version": env!("CARGO_PKG_VERSION") },
            }),
            "ping" => json!({}),
            "tools/list" => {
                json!({ "tools": self.offered.iter().map(|(tool, _)| tool).collect::<Vec<_>>() })
            }
            "tools/call" => {
                let arguments = Some(parameters["arguments"].clone()).filter(Value::is_object);
                let result = self.call(
                    parameters["name"].as_str().unwrap_or_default(),
                    arguments.unwrap_or(json!({})),
                );
                let failed = result.is_err();
                let text = result.unwrap_or_else(|error| format!("{error:#}"));
                json!({ "content": [{ "type": "text", "text": text }], "isError": failed })
            }
            _ => return None,
        })
    }

    fn call(&self, name: &str, arguments: Value) -> Result<String> {
        let Some((_, provider)) = self.offered.iter().find(|(tool, _)| tool.name == name) else {
            if let Some(mut refused) =
                self.refused.lock().ok().filter(|names| names.len() < MAX_REFUSALS)
            {
                refused.insert(show::clipped(name, 100));
            }
            return Err(anyhow!("there is no such tool for this turn"));
        };
        self.providers[*provider]
            .lock()
            .map_err(|_| anyhow!("the tool has failed"))?
            .call(name, arguments)
    }
}
