//! MCP over a server's standard streams.

use super::Tool;
use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

pub fn request(id: u64, method: &str, parameters: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": parameters })
}

pub struct Client {
    link: BufReader<UnixStream>,
    requests: u64,
    pub tools: Vec<Tool>,
}

impl Client {
    /// Greets the server at the other end of `link`, and asks for its tools.
    pub fn connect(link: UnixStream) -> Result<Self> {
        let mut client = Self { link: BufReader::new(link), requests: 0, tools: Vec::new() };
        let about = json!({ "name": "seatbox", "version": env!("CARGO_PKG_VERSION") });
        client.ask(
            "initialize",
            json!({ "protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": about }),
        )?;
        client.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
        client.tools =
            serde_json::from_value(client.ask("tools/list", json!({}))?["tools"].take())?;
        Ok(client)
    }

    fn send(&mut self, message: Value) -> Result<()> {
        Ok(self.link.get_ref().write_all(format!("{message}\n").as_bytes())?)
    }

    fn ask(&mut self, method: &str, parameters: Value) -> Result<Value> {
        self.requests += 1;
        self.send(request(self.requests, method, parameters))?;
        for line in self.link.by_ref().lines() {
            let mut message: Value = serde_json::from_str(&line?).unwrap_or_default();
            if message["id"] == self.requests && message.get("method").is_none() {
                ensure!(message.get("error").is_none(), "{}", message["error"]["message"]);
                return Ok(message["result"].take());
            }
        }
        bail!("the board server has stopped")
    }

    pub fn call(&mut self, name: &str, arguments: Value) -> Result<String> {
        let result = self.ask("tools/call", json!({ "name": name, "arguments": arguments }))?;
        let text: String = result["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|part| part["text"].as_str())
            .collect();
        if result["isError"] == true { bail!("{text}") } else { Ok(text) }
    }
}
