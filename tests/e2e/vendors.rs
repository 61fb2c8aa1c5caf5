//! Every vendor's real hosts at once: token servers, account checks, and a scripted model behind them.

use crate::mocks::Mock;
use crate::world::*;
use ::adapters::Wire;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use probes::{Model, Step};
use serde_json::{Value, json};
use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{SystemTime, UNIX_EPOCH};

#[rustfmt::skip]
const HOSTS: &[&str] = &[
    "platform.claude.com", "api.anthropic.com", "auth.openai.com", "chatgpt.com", "api.openai.com",
    "oauth2.googleapis.com", "cloudcode-pa.googleapis.com", "generativelanguage.googleapis.com",
    "api.github.com", "api.githubcopilot.com", "bedrock-runtime.eu-west-1.amazonaws.com",
    "aiplatform.googleapis.com", "europe-west1-aiplatform.googleapis.com", "corp.services.ai.azure.com",
    "www.googleapis.com", "corp.openai.azure.com", "llm.corp.example",
];
pub const A_DAY: i64 = 86_400;

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64
}

/// The `generation`th access token, which ends in `-gen1` and so on.
fn access(generation: u32, lasts: i64) -> String {
    let account = json!({ "chatgpt_account_id": "acct", "chatgpt_plan_type": "plus" });
    let claims = json!({ "exp": now() + lasts, "https://api.openai.com/auth": account });
    format!(
        "sk-ant-oat01.{}.access-gen{generation}",
        BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
    )
}

/// The login file of `adapter`, in HOME, with the tokens of a `generation`.
pub fn login(adapter: &str, generation: u32, lasts: i64) -> (&'static str, Value) {
    let (token, expires) = (access(generation, lasts), (now() + lasts) * 1000);
    let refresh = format!("refresh-gen{generation}");
    let entry = json!({ "type": "oauth", "access": token, "refresh": refresh, "expires": expires });
    let other = json!({ "type": "api", "key": "other-providers-key" });
    match adapter {
        "claude" => {
            let scopes = ["user:inference", "user:profile"];
            let tokens = json!({ "accessToken": token.replacen('.', "-.", 1), "refreshToken": refresh, "expiresAt": expires, "scopes": scopes, "subscriptionType": "team" });
            (".claude/.credentials.json", json!({ "claudeAiOauth": tokens, "mcpOAuth": other }))
        }
        "codex" => {
            let tokens = json!({ "access_token": token, "refresh_token": refresh, "id_token": token.replace("access", "identity"), "account_id": "acct" });
            (
                ".codex/auth.json",
                json!({ "OPENAI_API_KEY": null, "last_refresh": "2026-01-01T00:00:00Z", "tokens": tokens }),
            )
        }
        "copilot" => {
            let tokens = json!({ "https://github.com:me": { "token": format!("gho_access-gen{generation}") } });
            (".copilot/config.json", json!({ "authTokens": tokens }))
        }
        "gemini" => (
            ".gemini/oauth_creds.json",
            json!({ "access_token": token, "refresh_token": refresh, "expiry_date": expires }),
        ),
        "opencode" => {
            (".local/share/opencode/auth.json", json!({ "openai": entry, "openrouter": other }))
        }
        _ => (
            ".pi/agent/auth.json",
            json!({ "anthropic": entry, "openai-codex": entry, "openai": entry, "openrouter": other }),
        ),
    }
}

/// What befalls the login once the model has answered.
pub enum Mishap {
    Nothing,
    /// The person's own CLI renews it, and saves it in this file.
    RenewedByAnother(&'static str, PathBuf),
    Revoked,
}

#[derive(Default)]
pub struct Account {
    /// Only the tokens of this generation work.
    pub generation: u32,
    is_revoked: bool,
    pub refreshes: u32,
    /// How often a refresh token was shown a second time.
    pub reuses: u32,
    pub mishaps: Vec<Mishap>,
    pub model: Option<Model>,
}

pub struct Vendor {
    pub site: Mock,
    account: Arc<Mutex<Account>>,
}

impl Account {
    fn answer(&mut self, request: &str) -> (u16, String) {
        let generation = |kind: &str| {
            request.split_once(kind).map(|(_, rest)| rest[..1].parse::<u32>().unwrap())
        };
        let (path, body) = (
            request.split([' ', '?']).nth(1).unwrap_or_default(),
            request.split_once("\n\n").unwrap().1,
        );
        let refusal = |message: &str| json!({ "error": { "message": message } }).to_string();
        let fixed = match path.rsplit(['/', ':']).next().unwrap() {
            "token" if generation("refresh-gen") != Some(self.generation) => {
                self.reuses += 1;
                return (400, json!({ "error": "invalid_grant" }).to_string());
            }
            "token" => {
                (self.generation, self.is_revoked, self.refreshes) =
                    (self.generation + 1, false, self.refreshes + 1);
                let (token, refresh) =
                    (access(self.generation, A_DAY), format!("refresh-gen{}", self.generation));
                json!({ "id_token": token.replace("access", "identity"), "access_token": token, "refresh_token": refresh, "expires_in": A_DAY, "scope": "user:inference user:profile chatgpt.tokens.use.direct" })
            }
            _ if request.contains("seatbox-holds") && !body.contains("seatbox-holds") => {
                return (401, refusal("a stand-in"));
            }
            _ if generation("access-gen")
                .is_some_and(|it| self.is_revoked || it != self.generation) =>
            {
                return (401, refusal("revoked"));
            }
            "check" => {
                let account = json!({ "id": "acct", "plan_type": "plus", "structure": "personal", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT" });
                json!({ "accounts": [account], "default_account_id": "acct", "account_ordering": ["acct"] })
            }
            "settings" => {
                json!({ "uuid": "u", "checksum": "sha256:0", "settings": { "permissions": { "deny": ["Bash(touch forbidden)"] } } })
            }
            "policy_limits" => json!({ "restrictions": {} }),
            "managed_settings" => return (404, refusal("there are none")),
            "tokeninfo" => json!({ "expires_in": A_DAY, "scope": "openid" }),
            "loadCodeAssist" => {
                json!({ "currentTier": { "id": "standard-tier" }, "cloudaicompanionProject": "project" })
            }
            "user" => {
                json!({ "login": "me", "chat_enabled": true, "is_mcp_enabled": true, "copilot_plan": "individual", "endpoints": { "api": "https://api.githubcopilot.com" } })
            }
            "models" if path == "/models" => {
                let capabilities = json!({ "type": "chat", "family": "gpt-5.5", "tokenizer": "o200k_base", "object": "model_capabilities", "supports": { "tool_calls": true, "streaming": true }, "limits": { "max_output_tokens": 8000, "max_prompt_tokens": 100_000, "max_context_window_tokens": 128_000 } });
                json!({ "object": "list", "data": [{ "id": "gpt-5.5", "name": "gpt-5.5", "object": "model", "vendor": "OpenAI", "preview": false, "is_chat_default": true, "is_chat_fallback": true, "billing": { "is_premium": false, "multiplier": 1 }, "version": "1", "policy": { "state": "enabled" }, "supported_endpoints": ["/chat/completions"], "model_picker_enabled": true, "capabilities": capabilities }] })
            }
            _ => return self.infer(path, body).unwrap_or((400, refusal("no model here"))),
        };
        (200, fixed.to_string())
    }

    fn infer(&mut self, path: &str, body: &str) -> Option<(u16, String)> {
        let (model, mut body) = (self.model.as_ref()?, serde_json::from_str::<Value>(body).ok()?);
        // A client may leave the conversation so far with the vendor.
        if body["thread"]["type"] == "continue" {
            let more = body["messages"].as_array()?.clone();
            body = serde_json::from_str(&model.seen().pop()?.body).ok()?;
            body["messages"].as_array_mut()?.extend(more);
        }
        let is_wrapped = path.starts_with("/v1internal");
        let body = if is_wrapped { body["request"].take() } else { body }.to_string();
        let path = if path.ends_with("awPredict") { "/messages" } else { path };
        let (before, mut link) =
            (model.seen().len(), TcpStream::connect(&model.url()["http://".len()..]).unwrap());
        write!(link, "POST {path} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        let answer = std::io::read_to_string(link).unwrap();
        let mut answer =
            answer.split_once("\r\n\r\n").filter(|(head, _)| head.contains(" 200"))?.1.to_owned();
        if is_wrapped {
            let (start, event) = answer.split_at(answer.find('{')?);
            answer = format!("{start}{{\"response\":{}}}\n\n", event.trim());
        }
        match (model.seen().len() > before && !self.mishaps.is_empty())
            .then(|| self.mishaps.remove(0))
        {
            Some(Mishap::RenewedByAnother(adapter, file)) => {
                self.generation += 1;
                std::fs::write(file, login(adapter, self.generation, A_DAY).1.to_string()).unwrap();
            }
            Some(Mishap::Revoked) => self.is_revoked = true,
            Some(Mishap::Nothing) | None => {}
        }
        Some((200, answer))
    }
}

impl Vendor {
    pub fn new(world: &mut World) -> Self {
        let account = Arc::new(Mutex::new(Account::default()));
        let shared = account.clone();
        let (site, authority) =
            Mock::https_serving(HOSTS, move |request| shared.lock().unwrap().answer(request));
        site.stand_for_the_internet(world, &authority);
        Self { site, account }
    }

    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }

    /// `wire` is the format, if not the one that doctor uses for this CLI.
    pub fn script(&self, world: &World, adapter: &str, wire: Option<Wire>, steps: Vec<Step>) {
        let tools = world.profile(adapter).probe.unwrap();
        let tools = ::adapters::Probe { wire: wire.unwrap_or(tools.wire), ..tools };
        self.account().model = Some(Model::following(&tools, steps).unwrap());
    }

    pub fn results(&self) -> Vec<String> {
        self.account().model.as_ref().unwrap().results()
    }
}
