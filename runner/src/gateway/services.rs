//! What one turn's gateway offers, and how the seat is told of it.

use super::ToolsFactory;
use base64::prelude::{BASE64_STANDARD, Engine};
use sandbox::egress::{self, Network, Relay, Rules};
use sandbox::{Access, Ground, Policy, Source};

#[derive(Default)]
pub struct Services {
    pub ground: Ground,
    pub rules: Rules,
    pub relay: Option<Relay>,
    /// What the seat must show to use the relay or the board.
    pub token: String,
    pub board: Option<ToolsFactory>,
    /// The sandbox that reads files for a seat with no shell.
    pub reader: Option<Policy>,
    /// The sandbox that runs git's filters.
    pub filters: Option<Policy>,
    /// The file in which to list the hosts that are refused, as that happens.
    pub live: Option<std::path::PathBuf>,
    /// Kept out of whatever the seat writes to the board.
    pub credential: Option<adapters::Credential>,
}

impl Services {
    /// A proxy under `rules`, which `policy` is given the way to.
    pub fn open(policy: &mut Policy, rules: Rules) -> Self {
        let (ground, token) = (policy.ground.clone(), sandbox::random_token());
        (policy.has_gateway, policy.loopback) = (true, rules.loopback_addresses());
        let online = rules.network == Network::Open
            || (rules.network != Network::None && !rules.hosts.is_empty());
        let services = Self { ground, rules, token, ..Self::default() };

        let login = services.login().map(|login| login + "@").unwrap_or_default();
        // With no host to reach, the proxy is still where a refusal is noticed and explained.
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
            policy.set_env(name, format!("http://{login}127.0.0.1:{}", services.ground.gateway));
        }
        for name in ["NO_PROXY", "no_proxy"] {
            policy.set_env(name, "localhost,127.0.0.1,::1");
        }
        policy.set_env("NODE_USE_ENV_PROXY", "1");
        if let Some(pem) = online.then(egress::private_authorities).flatten() {
            let file = services.ground.private.join("authorities.pem");
            policy.put(&file, Source::Text(pem), Access::Read, "certificate authorities");
            egress::CA_VARIABLES.iter().for_each(|name| policy.set_env(name, &file));
        }
        policy.credit_env("the gateway");
        services
    }

    /// The board's URL and the relay's, as the seat sees them.
    pub fn urls(&self) -> (String, String) {
        let origin = format!("http://127.0.0.1:{}", self.ground.gateway);
        (format!("{origin}/mcp"), format!("{origin}/api/{}", self.token))
    }

    pub fn filter_url(&self) -> String {
        format!("http://127.0.0.1:{}/filter/{}", self.ground.gateway, self.token)
    }

    /// On the host's loopback anyone can connect, so there the proxy wants the token too.
    fn login(&self) -> Option<String> {
        (!self.ground.tier.has_mounts()).then(|| format!("seat:{}", self.token))
    }

    pub(super) fn proxy_login(&self) -> Option<String> {
        self.login().map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)))
    }
}
