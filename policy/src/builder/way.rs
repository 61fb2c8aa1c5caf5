//! How a program finds its gateway, and comes to trust it.

use crate::authorities::{as_java_store, as_pem, has_private_authorities};
use crate::{Authorities, Endpoint, Network, Rules};
use base64::prelude::{BASE64_STANDARD, Engine};
use sandbox::{Access, CA_VARIABLES, Exec, Policy, Source, Tier};

#[derive(Default)]
pub struct Way<'a> {
    /// `USER:PASSWORD`, where others can reach the gateway's port.
    pub login: Option<String>,
    /// The certificate of the authority under which the gateway ends TLS, in DER.
    pub authority: Option<&'a [u8]>,
    /// If not empty, the only variables that the vendor's CLI needs in order to trust that.
    pub vendor_trust: &'a [String],
}

impl Way<'_> {
    /// The `Proxy-Authorization` that goes with the login.
    pub fn authorization(&self) -> Option<String> {
        self.login.as_ref().map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)))
    }

    pub(super) fn apply(&self, policy: &mut Policy, rules: &Rules) {
        let (direct, served): (Vec<_>, Vec<_>) =
            rules.by_address().partition(|at| at.host.is_loopback() && !rules.inspects(at));
        policy.loopback = direct.iter().flat_map(Endpoint::known_addresses).collect();
        policy.forwarded = served.iter().filter_map(Endpoint::inside).collect();
        (policy.has_gateway, policy.gateway_login) = (true, self.authorization());
        // With no host to reach, the proxy is still where a refusal is noticed and explained.
        let login = self.login.as_ref().map(|login| format!("{login}@")).unwrap_or_default();
        let proxy = format!("http://{login}127.0.0.1:{}", policy.layout.gateway);
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
            policy.set_env(name, &proxy);
        }
        for name in ["NO_PROXY", "no_proxy"] {
            policy.set_env(name, "localhost,127.0.0.1,::1");
        }
        // With this Node takes up to twice as long to start, and Node 22 prints a warning each time.
        if !resolves_names(policy.layout.tier) {
            policy.set_env("NODE_USE_ENV_PROXY", "1");
        }
        if policy.layout.tier == Tier::Landlock {
            // That tier has no UDP, so glibc is to look names up over TCP.
            policy.set_env("RES_OPTIONS", "use-vc");
        }
        if rules.network != Network::None {
            self.add_authorities(policy, rules);
        }
    }

    fn add_authorities(&self, policy: &mut Policy, rules: &Rules) {
        // A program with a shell may be granted a host while it runs.
        let may_connect =
            policy.exec == Exec::Any || rules.network == Network::Open || !rules.hosts.is_empty();
        let (is_private, is_for_a_grant) =
            (may_connect && has_private_authorities(), rules.inspected().next().is_some());
        if !is_private && self.authority.is_none() {
            return;
        }
        let mut certificates = Authorities::read().certificates();
        certificates.extend(self.authority.map(Vec::from));
        let mut put = |name: &str, contents| {
            let file = policy.layout.private.join(name);
            policy.put(&file, Source::Text(contents), Access::Read, "certificate authorities");
            file
        };
        let file = put("authorities.pem", as_pem(&certificates));
        // Java announces this variable on stderr, so it is set only where a grant needs it.
        if let Some(store) =
            is_for_a_grant.then(|| put("authorities.jks", as_java_store(&certificates)))
        {
            policy.set_env(
                "JAVA_TOOL_OPTIONS",
                format!("-Djavax.net.ssl.trustStore={}", store.display()),
            );
        }
        // Node starts more slowly with its variable set. A CLI's own list was found on Linux.
        let is_listed = !self.vendor_trust.is_empty() && policy.layout.tier != Tier::Seatbelt;
        match is_private || is_for_a_grant || !is_listed {
            true => CA_VARIABLES.iter().for_each(|name| policy.set_env(name, &file)),
            false => self.vendor_trust.iter().for_each(|name| policy.set_env(name, &file)),
        }
    }
}

/// Whether a client that ignores the proxy can look a name up. musl does that only over UDP.
fn resolves_names(tier: Tier) -> bool {
    let musl = || format!("/lib/ld-musl-{}.so.1", std::env::consts::ARCH);
    match tier {
        Tier::Namespaces => true,
        Tier::Landlock => !std::path::Path::new(&musl()).exists(),
        Tier::Seatbelt => false,
    }
}
