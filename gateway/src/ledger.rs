//! What the seat may reach now, and what it has reached and been refused.

use crate::reply::{Failure, lock};
use policy::{Endpoint, Host, HostPattern, Network, Rules, Standing, text};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use store::{Step, TurnLog};

/// How many different ones are remembered.
const MAX_REACHED: usize = 256;
const MAX_REFUSED: usize = 64;
const MAX_REQUEST_TEXT: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub reached: BTreeSet<String>,
    /// Those that were refused. One that was only looked up has no port.
    pub hosts: BTreeSet<String>,
    /// Those that were refused, each with why.
    pub requests: BTreeMap<String, String>,
}

impl Traffic {
    /// What a person has `allowed` since no longer counts as refused.
    pub fn forget_refusals(&mut self, allowed: &[String]) {
        let allowed: Vec<HostPattern> = allowed.iter().flat_map(|host| host.parse()).collect();
        self.hosts.retain(|text| {
            // One that was only looked up is allowed on whatever port.
            let name = Host::parse(text).filter(|name| allowed.iter().any(|it| it.covers(name)));
            let endpoint = text.parse::<HostPattern>().map(|host| host.first_endpoint());
            name.is_none() && !endpoint.is_ok_and(|at| allowed.iter().any(|it| it.matches(&at)))
        });
    }
}

pub struct Ledger {
    rules: Mutex<Arc<Rules>>,
    traffic: Mutex<Traffic>,
    /// With the name by which a person knows the turn.
    log: Option<(Mutex<TurnLog>, String)>,
}

impl Ledger {
    pub fn new(rules: Rules, log: Option<(TurnLog, String)>) -> Self {
        let log = log.map(|(log, name)| (Mutex::new(log), name));
        Self { rules: Mutex::new(rules.into()), traffic: Mutex::default(), log }
    }

    pub fn rules(&self) -> Arc<Rules> {
        lock(&self.rules).clone()
    }

    /// The rules with all that a person has allowed until now.
    pub fn fresh_rules(&self) -> Arc<Rules> {
        for logged in self.log.iter().flat_map(|(log, _)| lock(log).news()) {
            if let Step::Allowed { hosts, .. } = logged.step {
                let hosts = hosts.iter().flat_map(|host| host.parse());
                Arc::make_mut(&mut lock(&self.rules)).hosts.extend(hosts);
            }
        }
        self.rules()
    }

    pub fn standing(&self, endpoint: &Endpoint) -> Result<Standing, Failure> {
        let standing = self.rules().standing(endpoint).filter(|it| *it == Standing::Named);
        standing
            .or_else(|| self.fresh_rules().standing(endpoint))
            .ok_or_else(|| self.refuse(endpoint))
    }

    pub fn traffic(&self) -> Traffic {
        lock(&self.traffic).clone()
    }

    fn note(&self, step: Step) {
        // The report at the turn's end has the same, so only the live view would lack it.
        self.log.iter().for_each(|(log, _)| drop(lock(log).append(step.clone())));
    }

    pub fn note_reached(&self, endpoint: &Endpoint) {
        let (host, reached) = (endpoint.to_string(), &mut lock(&self.traffic).reached);
        if reached.len() < MAX_REACHED && reached.insert(host.clone()) {
            self.note(Step::Reached { host });
        }
    }

    pub fn note_refused(&self, host: String) {
        tracing::info!(endpoint = %host, "refused a host");
        let refused = &mut lock(&self.traffic).hosts;
        if refused.len() < MAX_REFUSED && refused.insert(host.clone()) {
            self.note(Step::Refused { host });
        }
    }

    pub fn refuse(&self, endpoint: &Endpoint) -> Failure {
        self.note_refused(endpoint.to_string());
        let host = policy::shell_word(policy::as_granted(&endpoint.to_string()).as_ref());
        let log = self.log.as_ref().filter(|_| self.rules().network != Network::None);
        let remedy = log.map(|(log, turn)| {
            let role = lock(log).began().and_then(|began| began.role);
            let role =
                role.map(|role| format!(" if the role {role} allows it")).unwrap_or_default();
            format!(". The person can grant it now{role}, with: seatbox allow {host} --turn {turn}")
        });
        Failure::Refused(format!(
            "{endpoint} is not granted to this seat{}",
            remedy.unwrap_or_default()
        ))
    }

    /// `request` is the seat's own text.
    pub fn refuse_request(&self, request: &str, why: &str) -> Failure {
        tracing::info!(why, "refused a request");
        let request = text::line(&text::clipped(request, MAX_REQUEST_TEXT));
        let refused = &mut lock(&self.traffic).requests;
        if refused.len() < MAX_REFUSED && refused.insert(request.clone(), why.into()).is_none() {
            self.note(Step::RefusedRequest { request: request.clone(), why: why.into() });
        }
        Failure::Refused(format!("refused {request}: {why}"))
    }
}
