//! MCP over HTTP: one JSON-RPC request in, one answer out.

use super::{Tool, Tools};
use crate::{Body, reply};
use anyhow::{Result, anyhow};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::{Method, Request, Response, StatusCode};
use policy::text;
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

pub struct Server {
    offered: Vec<(Tool, usize)>,
    providers: Vec<Mutex<Box<dyn Tools>>>,
    refused: Mutex<BTreeSet<String>>,
    pending: Semaphore,
    /// Is masked in every request.
    secret: String,
    /// The tools that the providers have and do not list.
    pub withheld: Vec<String>,
}

fn refuse(status: StatusCode, why: &str) -> Response<Body> {
    reply(status, "text/plain", format!("seatbox: {why}\n"))
}

impl Server {
    pub fn new(providers: Vec<Box<dyn Tools>>, secret: String) -> Self {
        let withheld = providers.iter().flat_map(|tools| tools.withheld()).collect();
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
            secret,
            withheld,
        }
    }

    /// The tools that were called and not offered.
    pub fn refused(&self) -> Vec<String> {
        self.refused.lock().map(|names| names.iter().cloned().collect()).unwrap_or_default()
    }

    pub async fn serve(self: Arc<Self>, token: &str, request: Request<Incoming>) -> Response<Body> {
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
        text::redact(&self.secret, &mut body);
        let (server, span) = (self.clone(), tracing::Span::current());
        let answer = tokio::task::spawn_blocking(move || span.in_scope(|| server.respond(&body)));
        answer
            .await
            .unwrap_or_else(|_| refuse(StatusCode::INTERNAL_SERVER_ERROR, "the tool has failed"))
    }

    /// The answer to one request's body.
    pub fn respond(&self, body: &[u8]) -> Response<Body> {
        let Ok(message @ Value::Object(_)) = serde_json::from_slice(body) else {
            return refuse(StatusCode::BAD_REQUEST, "send one JSON-RPC object");
        };
        let Some(id) = message.get("id").cloned() else {
            return reply(StatusCode::ACCEPTED, "text/plain", "");
        };
        let (key, value) = match self.answer(message) {
            Some(result) => ("result", result),
            None => ("error", json!({ "code": -32601, "message": "no such method" })),
        };
        let answer = json!({ "jsonrpc": "2.0", "id": id, key: value });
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
                refused.insert(text::clipped(name, 100));
            }
            tracing::info!(tool = text::clipped(name, 100), "refused a tool");
            return Err(anyhow!("there is no such tool for this turn"));
        };
        tracing::debug!(tool = name, "calling a tool");
        self.providers[*provider]
            .lock()
            .map_err(|_| anyhow!("the tool has failed"))?
            .call(name, arguments)
    }
}
