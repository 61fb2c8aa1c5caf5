//! What one turn's gateway offers, and where the seat finds it.

use crate::mcp::ToolsFactory;
use crate::proxy::Relay;
use base64::prelude::{BASE64_STANDARD, Engine};
use policy::{PolicyBuilder, Rules};
use sandbox::Layout;

#[derive(Default)]
pub struct Services {
    pub layout: Layout,
    pub rules: Rules,
    pub relay: Option<Relay>,
    /// What the seat must show to use the relay or the board.
    pub token: String,
    pub board: Option<ToolsFactory>,
    /// The sandbox that reads files for a seat with no shell.
    pub reader: Option<PolicyBuilder>,
    /// The sandbox that runs git's filters.
    pub filters: Option<PolicyBuilder>,
    /// The file in which to list the hosts that are refused, as that happens.
    pub live: Option<std::path::PathBuf>,
    /// The seat's key, which is kept out of whatever it writes to the board.
    pub secret: String,
}

impl Services {
    /// Offers a proxy under `rules`, and gives `policy` the way to it.
    pub fn open(&mut self, policy: &mut PolicyBuilder, rules: Rules) {
        (self.layout, self.rules, self.token) =
            (policy.layout.clone(), rules, sandbox::random_token());
        let login = self.login().map(|login| login + "@").unwrap_or_default();
        policy
            .add_gateway(&self.rules, &format!("http://{login}127.0.0.1:{}", self.layout.gateway));
    }

    /// The board's URL and the relay's, as the seat sees them.
    pub fn urls(&self) -> (String, String) {
        let origin = format!("http://127.0.0.1:{}", self.layout.gateway);
        (format!("{origin}/mcp"), format!("{origin}/api/{}", self.token))
    }

    pub fn filter_url(&self) -> String {
        format!("http://127.0.0.1:{}/filter/{}", self.layout.gateway, self.token)
    }

    /// On the host's loopback anyone can connect, so there the proxy wants the token too.
    fn login(&self) -> Option<String> {
        (!self.layout.tier.has_mounts()).then(|| format!("seat:{}", self.token))
    }

    pub(crate) fn proxy_login(&self) -> Option<String> {
        self.login().map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)))
    }
}
