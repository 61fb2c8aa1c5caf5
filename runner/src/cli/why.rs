//! What was refused, and the exact flag or config line that would grant it.

use crate::project::Project;
use crate::turn::Refusals;

/// Who asked for a turn, which decides where a grant for it goes.
pub enum Asker {
    Run,
    Task,
    /// A turn of this seat that takes no flags.
    Seat(String),
}

impl Asker {
    /// How to grant `value` under `key`. `setting` is the value as TOML.
    fn remedy(&self, project: &Project, key: &str, value: &str, setting: &str) -> String {
        let flag = format!("--{} {value}", key.replace('_', "-"));
        match self {
            Self::Run => flag,
            Self::Task => format!("draft the task anew with {flag}"),
            Self::Seat(seat) => format!(
                "in config.toml, under [grants.{:?}.{seat:?}], set {key} = {setting}",
                project.root
            ),
        }
    }

    pub fn explain(&self, project: &Project, refusals: &Refusals) -> Vec<String> {
        let hosts = refusals.hosts.iter().map(|host| {
            format!(
                "refused a connection to {host}. To allow it: {}",
                self.remedy(project, "allow_host", host, &format!("[{host:?}]"))
            )
        });
        let tools = refusals
            .tools
            .iter()
            .map(|tool| format!("refused a call to the tool {tool:?}, which no grant gives"));
        let limit = refusals.limit.iter().map(|key| {
            format!("to raise the limit: {}", self.remedy(project, key, "MORE", "MORE"))
        });
        let withheld = refusals
            .withheld
            .iter()
            .map(|tool| format!("withheld the board's tool {tool:?}, which seatbox does not know"));
        hosts.chain(tools).chain(withheld).chain(limit).collect()
    }
}
