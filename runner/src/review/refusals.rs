//! Says what a turn was refused, with the flag or the line of config that would grant it.

use crate::turn::{Host, Refusals};
use policy::{Grants, private_directory, shell_word};
use serde_json::json;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::SystemTime;
use worktree::Project;

/// Who asked for a turn, which decides where a grant for it goes.
pub enum Asker {
    Run,
    /// A task for this seat.
    Task(String),
    /// A turn of this seat that takes no flags.
    Seat(String),
}

impl Asker {
    /// How to be granted `value` under `key`, given that a standing grant is also a ceiling.
    pub fn remedy(&self, host: &Host, project: &Project, key: &str, value: &str) -> String {
        let seat = match self {
            Self::Run => None,
            Self::Task(seat) | Self::Seat(seat) => Some(seat.as_str()),
        };
        let ceiling = host.standing(project, seat).unwrap_or_default();
        let standing = json!(ceiling)[key].take();
        let flag = format!("--{} {}", key.replace('_', "-"), shell_word(value.as_ref()));
        let setting = match standing
            .as_array()
            .cloned()
            .or(["allow_host", "read", "write"].contains(&key).then(Vec::new))
        {
            Some(listed) => json!([listed, vec![json!(value)]].concat()),
            None => value.parse::<u64>().map_or(json!(value), |number| json!(number)),
        };
        let asked = serde_json::from_value::<Grants>(json!({ key: setting })).unwrap_or_default();
        let fits =
            standing.is_null() || json!(asked.clone().intersect(ceiling))[key] == json!(asked)[key];
        let table = format!(
            "[grants.{}.{}]",
            json!(project.root.to_string_lossy()),
            json!(seat.unwrap_or("*"))
        );
        let line = format!(
            "in {}, under {table}, set {key} = {setting}",
            host.places.config.join("config.toml").display()
        );
        match (self, fits) {
            (Self::Run, true) => flag,
            (Self::Task(_), true) => format!("draft the task anew with {flag}"),
            (Self::Task(_), false) => format!("{line}, and draft the task anew"),
            _ => line,
        }
    }

    pub fn remedy_for_host(
        &self,
        host: &Host,
        project: &Project,
        endpoint: &str,
        offline: bool,
    ) -> String {
        let name =
            endpoint.strip_suffix(":443").or(endpoint.strip_suffix(":80")).unwrap_or(endpoint);
        let allow =
            self.remedy(host, project, "allow_host", policy::group_of(name).unwrap_or(name));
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
        let Refusals { hosts, offline, tools, withheld, limit, no_tools, undelivered, .. } =
            refusals;
        let hosts = hosts.iter().map(|endpoint| {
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
            format!("to double the limit: {}", self.remedy(host, project, key, twice))
        });
        let empty = no_tools.then(|| "NO TOOLS: the role and the grants allow none in common, so the seat had only the board and what its CLI needs".into());
        let lost = undelivered.then(|| "a server was too slow to take the last that the seat sent, and the rest is lost. Have the program wait for an answer before it exits".into());
        empty
            .into_iter()
            .chain(hosts)
            .chain(tools)
            .chain(withheld)
            .chain(lost)
            .chain(limit)
            .collect()
    }
}

/// Starts the line of a `run`'s record that stands for what a Mac's log says of it.
pub const LOGGED_AS: &str = "logged as ";

/// `run` has no board, so what it last refused in a project is kept here.
pub fn last_run(host: &Host, project: &Project) -> PathBuf {
    host.places.state.join("refused").join(project.state.file_name().unwrap_or_default())
}

/// The record of a `run`, which is locked while that goes on. Its lines are also printed, so nothing
/// is lost if it cannot be kept.
pub struct RunRecord(Option<fs::File>);

impl RunRecord {
    pub fn begin(host: &Host, project: &Project) -> Self {
        let path = last_run(host, project);
        let open = || fs::File::options().create(true).append(true).open(&path);
        let file = open()
            .ok()
            .or_else(|| private_directory(&path.with_file_name("")).ok().and(open().ok()));
        Self(file.filter(|file| file.lock_shared().is_ok()))
    }

    pub fn end(self, lines: &[String], logged_as: Option<&str>) {
        let lines =
            logged_as.map(|tag| format!("{LOGGED_AS}{tag}")).into_iter().chain(lines.to_vec());
        let text: String = lines.map(|line| line + "\n").collect();
        let _ = self.0.map(|mut file| {
            // Its time says whether it is newer than the board's last turn.
            file.set_len(0)
                .and(file.write_all(text.as_bytes()))
                .and(file.set_modified(SystemTime::now()))
        });
    }
}
