//! Decides which hosts and addresses a sandbox may reach. Pure.

use crate::{Endpoint, Grants, Host, HostPattern, Network, RequestRule, SecretGrant};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub network: Network,
    pub hosts: Vec<HostPattern>,
    /// The grants' rules and a role's. Each list that names a host must allow a request to it.
    pub requests: [Vec<RequestRule>; 2],
    pub secrets: Vec<SecretGrant>,
    /// The vendor's hosts that the CLI dials by name. They take only its requests for inference.
    pub vendor_hosts: Vec<HostPattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Granted by its exact name, so it may have any address.
    Named,
    /// Under a granted wildcard: public addresses only.
    Covered,
    /// Allowed only because the network is open: public addresses only.
    Stranger,
}

/// `endpoint` as `pattern` spells it, if that names it. All spellings of loopback lead to one server.
fn spelt_as(pattern: &HostPattern, endpoint: &Endpoint) -> Option<Endpoint> {
    let own = Endpoint { port: endpoint.port, ..pattern.first_endpoint() };
    let spelt =
        if own.host.is_loopback() && endpoint.host.is_loopback() { own } else { endpoint.clone() };
    pattern.matches(&spelt).then_some(spelt)
}

impl Rules {
    pub fn of(grants: &Grants) -> Self {
        Self {
            network: grants.network.unwrap_or(Network::ApiOnly),
            hosts: grants.hosts().cloned().collect(),
            requests: [
                grants.allow_request.clone().unwrap_or_default(),
                grants.only_requests.clone(),
            ],
            secrets: grants.secret.clone().unwrap_or_default(),
            vendor_hosts: Vec::new(),
        }
    }

    /// The hosts whose requests the gateway reads because of a grant.
    pub fn inspected(&self) -> impl Iterator<Item = &HostPattern> {
        let ruled = self.requests.iter().flatten().map(|rule| &rule.host);
        ruled.chain(self.secrets.iter().map(|secret| &secret.host))
    }

    /// Whether the gateway reads each request to `endpoint`, and so ends its TLS.
    pub fn inspects(&self, endpoint: &Endpoint) -> bool {
        self.inspected().chain(&self.vendor_hosts).any(|host| spelt_as(host, endpoint).is_some())
    }

    /// Whether the rules for requests let this one pass, to a host that is granted.
    pub fn allow(&self, method: &str, endpoint: &Endpoint, path: &str) -> bool {
        self.requests.iter().all(|list| {
            let ruling = list.iter().filter_map(|it| Some((it, spelt_as(&it.host, endpoint)?)));
            ruling.map(|(rule, at)| rule.matches(method, &at, path)).max().unwrap_or(true)
        })
    }

    /// Those to which a connection is taken.
    fn reachable(&self) -> impl Iterator<Item = &HostPattern> {
        self.hosts.iter().chain(&self.vendor_hosts).filter(|_| self.network != Network::None)
    }

    pub fn is_the_vendors(&self, endpoint: &Endpoint) -> bool {
        self.network != Network::None && self.vendor_hosts.iter().any(|host| host.matches(endpoint))
    }

    /// The ports of `host` for a client that ignores the proxy. An open network has those of the web and ssh.
    pub fn ports_of(&self, host: &Host) -> BTreeSet<u16> {
        let granted = self.reachable().filter(|it| it.covers(host)).flat_map(HostPattern::ports);
        granted.chain([443, 80, 22].into_iter().filter(|_| self.network == Network::Open)).collect()
    }

    /// Whether `endpoint` passes by its name or literal address. What a name resolves to is
    /// checked when it is dialled.
    pub fn may_ask_for(&self, endpoint: &Endpoint) -> bool {
        self.standing(endpoint)
            .is_some_and(|standing| standing == Standing::Named || !endpoint.host.is_private())
    }

    pub fn standing(&self, endpoint: &Endpoint) -> Option<Standing> {
        if sandbox::fault_injection::without(sandbox::Layer::Gateway) {
            return Some(Standing::Named);
        }
        let matching = self.hosts.iter().filter(|pattern| pattern.matches(endpoint));
        match (self.network, matching.map(HostPattern::is_wildcard).min()) {
            (Network::None, _) | (Network::ApiOnly, None) => None,
            (_, Some(false)) => Some(Standing::Named),
            (_, Some(true)) => Some(Standing::Covered),
            (Network::Open, None) => Some(Standing::Stranger),
        }
    }

    /// What is granted on the host's loopback or by its address, and so is dialled with no look-up.
    pub fn by_address(&self) -> impl Iterator<Item = Endpoint> {
        self.reachable()
            .flat_map(HostPattern::endpoints)
            .filter(|at| !at.known_addresses().is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_network_setting_gives_a_host_its_standing() {
        let standing = |network, target: &str| {
            let hosts = ["a.example", "*.example"].map(|text| text.parse().unwrap()).into();
            Rules { network, hosts, ..Rules::default() }
                .standing(&Endpoint::of(&target.parse().unwrap()).unwrap())
        };
        assert_eq!(standing(Network::None, "a.example:443"), None);
        assert_eq!(standing(Network::ApiOnly, "a.example:443"), Some(Standing::Named));
        assert_eq!(standing(Network::ApiOnly, "b.example:443"), Some(Standing::Covered));
        assert_eq!(standing(Network::ApiOnly, "b.test:443"), None);
        assert_eq!(standing(Network::Open, "b.test:443"), Some(Standing::Stranger));
    }
}
