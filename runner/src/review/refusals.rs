//! Says what a turn was refused, with the flag or the line of config that would grant it.

use crate::turn::{Host, Refusals};
use policy::{NOT_INFERENCE, shell_word};
use serde_json::json;
use worktree::Project;

/// Who asked for a turn, which decides where a grant for it goes.
pub enum Asker {
    Run,
    /// A task for this seat, with its id if it has one yet.
    Task(String, Option<i64>),
    /// A turn of this seat that takes no flags.
    Seat(String),
}

impl Asker {
    /// How to be granted `value` under `key`.
    pub fn remedy(&self, host: &Host, project: &Project, key: &str, value: &str) -> String {
        let seat = match self {
            Self::Run => None,
            Self::Task(seat, _) | Self::Seat(seat) => Some(seat.as_str()),
        };
        let standing = json!(host.standing(project, seat).unwrap_or_default())[key].take();
        let flag = format!("--{} {}", key.replace('_', "-"), shell_word(value.as_ref()));
        let setting = match standing
            .as_array()
            .cloned()
            .or(["allow_host", "read", "write"].contains(&key).then(Vec::new))
        {
            Some(listed) => json!([listed, vec![json!(value)]].concat()),
            None => value.parse::<u64>().map_or(json!(value), |number| json!(number)),
        };
        let table = format!(
            "[grants.{}.{}]",
            json!(project.root.to_string_lossy()),
            json!(seat.unwrap_or("*"))
        );
        let line = format!(
            "in {}, under {table}, set {key} = {setting}",
            host.places.config.join("config.toml").display()
        );
        match self {
            Self::Run => flag,
            Self::Task(_, Some(id)) => format!("seatbox task again {id} {flag}"),
            Self::Task(_, None) => format!("give the task {flag}"),
            Self::Seat(_) => line,
        }
    }

    pub fn remedy_for_host(
        &self,
        host: &Host,
        project: &Project,
        endpoint: &str,
        offline: bool,
    ) -> String {
        let allow = self.remedy(host, project, "allow_host", policy::as_granted(endpoint));
        if offline {
            format!(
                "{allow}; and, unless a role forbids it, {}",
                self.remedy(host, project, "network", "api-only")
            )
        } else {
            allow
        }
    }

    pub fn explain(&self, host: &Host, project: &Project, refusals: &Refusals) -> Vec<String> {
        let Refusals { traffic, offline, tools, withheld, limit, no_tools, undelivered, .. } =
            refusals;
        // A CLI asks its vendor for much that it does without. `show` lists that.
        let requests = traffic.requests.iter().filter(|(_, why)| *why != NOT_INFERENCE);
        let requests = requests.map(|(request, why)| format!("refused {request}: {why}"));
        let hosts = traffic.hosts.iter().map(|endpoint| {
            format!(
                "refused a connection to {endpoint}. To allow it: {}",
                self.remedy_for_host(host, project, endpoint, *offline)
            )
        });
        let tools = tools
            .iter()
            .map(|tool| format!("refused a call to the tool {tool:?}, which no grant gives"));
        let withheld = withheld
            .iter()
            .map(|tool| format!("withheld the board's tool {tool:?}, which seatbox does not know"));
        let limit = limit.iter().map(|(key, twice)| {
            let role = refusals.role.as_ref().map(|name| format!(", if the role {name} allows it"));
            let remedy = self.remedy(host, project, key, twice);
            format!("to double the limit{}: {remedy}", role.unwrap_or_default())
        });
        let empty = no_tools.then(|| "NO TOOLS: the role and the grants allow none in common, so the seat had only the board and what its CLI needs".into());
        let lost = undelivered.then(|| "a server was too slow to take the last that the seat sent, and the rest is lost. Have the program wait for an answer before it exits".into());
        empty
            .into_iter()
            .chain(hosts)
            .chain(requests)
            .chain(tools)
            .chain(withheld)
            .chain(lost)
            .chain(refusals.udp.then(|| NO_UDP.into()))
            .chain(limit)
            .collect()
    }
}

const NO_UDP: &str = "refused UDP, which the landlock tier does not have. If a program needs it, allow user namespaces: `seatbox doctor` says how";

/// Why a `run` that was refused nothing by name may have failed.
pub const DELIBERATED: &str = "it deliberated, so it could write nothing here and start no program. For that, use `seatbox exec`";
