//! Decides which hosts and addresses a sandbox may reach. Pure.

use crate::{Endpoint, HostPattern};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Network {
    #[default]
    None,
    /// The listed hosts.
    ApiOnly,
    /// The listed hosts, and any public one.
    Open,
}

impl std::fmt::Display for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub network: Network,
    pub hosts: Vec<HostPattern>,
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

impl Rules {
    pub fn reach_any_host(&self) -> bool {
        self.network == Network::Open || (self.network != Network::None && !self.hosts.is_empty())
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

    /// The granted ports of the host's loopback, one endpoint for each.
    pub fn loopback_endpoints(&self) -> Vec<Endpoint> {
        let granted = self.hosts.iter().filter(|_| self.network != Network::None);
        let mut endpoints: Vec<_> = granted.flat_map(HostPattern::loopback_endpoints).collect();
        endpoints.sort_by_key(|endpoint| endpoint.port);
        endpoints.dedup_by_key(|endpoint| endpoint.port);
        endpoints
    }

    /// The addresses behind those grants.
    pub fn loopback_addresses(&self) -> Vec<SocketAddr> {
        let granted = self.hosts.iter().filter(|_| self.network != Network::None);
        granted
            .flat_map(HostPattern::loopback_endpoints)
            .flat_map(|at| at.known_addresses())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_network_setting_gives_a_host_its_standing() {
        let standing = |network, target: &str| {
            let hosts = ["a.example", "*.example"].map(|text| text.parse().unwrap()).into();
            Rules { network, hosts }.standing(&Endpoint::of(&target.parse().unwrap()).unwrap())
        };
        assert_eq!(standing(Network::None, "a.example:443"), None);
        assert_eq!(standing(Network::ApiOnly, "a.example:443"), Some(Standing::Named));
        assert_eq!(standing(Network::ApiOnly, "b.example:443"), Some(Standing::Covered));
        assert_eq!(standing(Network::ApiOnly, "b.test:443"), None);
        assert_eq!(standing(Network::Open, "b.test:443"), Some(Standing::Stranger));
    }
}
