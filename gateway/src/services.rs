//! What one turn's gateway offers, and where the seat finds it.

use crate::authority::Authority;
use crate::mcp::ToolsFactory;
use crate::publish;
use crate::secrets::{self, Secret};
use crate::vendor::Signer;
use anyhow::{Result, ensure};
use policy::{Network, PolicyBuilder, Rules, Vendor, Way};
use sandbox::{Contained, Layout, OwnNetwork};
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

#[derive(Default)]
pub struct Services {
    pub layout: Layout,
    pub rules: Rules,
    /// What the seat must show to use the relay or the board.
    pub token: String,
    pub board: Option<ToolsFactory>,
    /// The sandbox that reads files for a seat with no shell.
    pub reader: Option<PolicyBuilder>,
    /// The sandbox that runs git's filters.
    pub filters: Option<PolicyBuilder>,
    /// The vendor's key, which is kept out of whatever the seat writes to the board.
    pub secret: String,
    /// To the process that reads the login again.
    pub renewal: Option<UnixStream>,
    pub(crate) signer: Option<Signer>,
    pub(crate) secrets: Vec<Secret>,
    pub(crate) authority: Option<Authority>,
    pub(crate) login: Option<String>,
    /// The gateway's own first.
    pub(crate) listeners: Vec<TcpListener>,
    pub(crate) network: Option<OwnNetwork>,
    pub(crate) published: Vec<TcpListener>,
}

impl Services {
    pub fn new(board: Option<ToolsFactory>) -> Self {
        Self { board, ..Self::default() }
    }

    /// Offers a proxy under `rules`, and gives `policy` the way to it. A turn that is `only_planned`
    /// reads no secret.
    pub fn open(
        &mut self,
        policy: &mut PolicyBuilder,
        mut rules: Rules,
        vendor: Option<Vendor>,
        only_planned: bool,
    ) -> Result<()> {
        (self.layout, self.token) = (policy.layout.clone(), sandbox::random_token());
        self.secrets =
            rules.secrets.iter().map(|it| Secret::read(it, only_planned)).collect::<Result<_>>()?;
        secrets::hand_out(&self.secrets, policy);
        let Vendor { dialled, trust, key, .. } = vendor.clone().unwrap_or_default();
        (rules.vendor_hosts, self.secret) = (dialled, key.secret);
        self.signer = vendor.map(|vendor| Signer::new(vendor, rules.network)).transpose()?;
        let ends_tls = rules.network != Network::None
            && rules.inspected().chain(&rules.vendor_hosts).next().is_some();
        self.authority = ends_tls.then(Authority::new).transpose()?;
        let way = Way {
            // On the host's loopback anyone can connect, so there the proxy wants the token too.
            login: (!self.layout.tier.has_mounts()).then(|| format!("seat:{}", self.token)),
            authority: self.authority.as_ref().map(Authority::certificate),
            vendor_trust: &trust,
        };
        policy.add_gateway(&rules, &way);
        (self.login, self.rules) = (way.authorization(), rules);
        Ok(())
    }

    /// Takes this port of the host's loopback for the seat's server. A seat with no network of its
    /// own listens there itself.
    pub fn publish(&mut self, port: u16) -> Result<()> {
        let is_granted = self.rules.by_address().any(|at| at.host.is_loopback() && at.port == port);
        ensure!(
            !is_granted && port != self.layout.gateway,
            "port {port} cannot be published, since in the seat it leads to the host. Choose another"
        );
        let listeners = publish::bind(port)?;
        self.published.extend(listeners.into_iter().filter(|_| self.layout.tier.has_mounts()));
        Ok(())
    }

    /// The values that must not enter the seat.
    pub fn kept_outside(&self) -> impl Iterator<Item = &String> {
        let all = self.secrets.iter().map(|secret| &secret.value).chain([&self.secret]);
        all.filter(|value| value.len() >= policy::text::SHORTEST_SECRET)
    }

    /// Takes the sockets that are to be served from a sandbox that has started.
    pub fn attach(&mut self, sandbox: &mut Contained) {
        (self.listeners, self.network) =
            (std::mem::take(&mut sandbox.listeners), sandbox.network.take());
    }

    /// One of these becomes readable when the gateway is first needed.
    pub fn signs_of_use(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let listeners = self.listeners.iter().chain(&self.published).map(AsFd::as_fd);
        listeners.chain(self.network.iter().flat_map(OwnNetwork::signs_of_use))
    }

    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let network = self.network.iter().flat_map(OwnNetwork::descriptors);
        self.signs_of_use().chain(network).chain(self.renewal.as_ref().map(AsFd::as_fd))
    }

    /// The board's URL and the relay's, as the seat sees them.
    pub fn urls(&self) -> (String, String) {
        let origin = format!("http://127.0.0.1:{}", self.layout.gateway);
        (format!("{origin}/mcp"), format!("{origin}/api/{}", self.token))
    }

    pub fn filter_url(&self) -> String {
        format!("http://127.0.0.1:{}/filter/{}", self.layout.gateway, self.token)
    }
}
