//! Everything that a seat can read, write, run and reach, taken from the plan that would be enforced.

use crate::turn::{self, Host, Job, Mandate, Request};
use adapters::Profile;
use anyhow::Result;
use policy::{Capability, Grants, Network, Rules};
use sandbox::{Access, Exec, Layout, Origin, Plan, Source};
use serde::Serialize;
use std::path::{Path, PathBuf};
use store::Seat;
use worktree::Project;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Write,
    Read,
    Run,
    Reach,
    Variable,
    /// A secret or other value that is taken from the host.
    Login,
    /// Carried over to a later turn.
    Keep,
    Limit,
    Hidden,
    /// A protection that a profile asks for, whether or not this host has the file.
    Guard,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Item {
    pub kind: Kind,
    pub what: String,
    /// Where the grant came from.
    pub from: String,
}

/// A profile or a plain program, seated in one capability.
pub struct Reach {
    pub plan: Plan,
    pub rules: Rules,
    pub grants: Grants,
    pub capability: Capability,
    /// Whether it is that of a task, in a worktree of its own.
    pub of_a_task: bool,
    pub items: Vec<Item>,
}

impl Reach {
    pub fn of(
        host: &Host,
        native: Option<&Layout>,
        project: &Project,
        dir: &Path,
        profile: Option<Profile>,
        seat: &Seat,
        capability: Capability,
    ) -> Result<Self> {
        let grants = host.grants(project, seat, capability, Grants::default())?;
        let (plan, rules) =
            plan_of(host, native, (project, dir), profile.clone(), seat, capability, &grants)?;
        let levels = host.levels(project, seat)?;
        // A plan says `--read` and the like. With no flag in play, one of the levels gave it.
        let level = |speaks: &dyn Fn(&Grants) -> bool| {
            let names: Vec<_> = levels
                .iter()
                .filter(|(_, grants)| speaks(grants))
                .map(|(name, _)| name.as_str())
                .collect();
            if names.is_empty() { "the default".into() } else { names.join(" and ") }
        };
        let source = |origin: &str| match origin {
            "--read" => level(&|grants| grants.read.is_some()),
            "--write" => level(&|grants| grants.write.is_some()),
            "--env" => level(&|grants| grants.env.is_some()),
            "the directory"
                if grants.tools != Grants::usual(capability).tools || grants.within.is_some() =>
            {
                format!(
                    "the directory, narrowed by {}",
                    level(&|grants| grants.tools.is_some() || grants.within.is_some())
                )
            }
            other => other.into(),
        };

        let mut items = Vec::new();
        let mut add = |kind, what: &dyn ToString, from: &str| {
            items.push(Item { kind, what: what.to_string(), from: from.into() })
        };
        for entry in plan.view.values().filter(|entry| !matches!(entry.source, Source::Link(_))) {
            let kind = match (matches!(entry.origin, Origin::Hides(_)), entry.access) {
                (true, _) => Kind::Hidden,
                (_, Access::Write) => Kind::Write,
                _ => Kind::Read,
            };
            add(kind, &entry.path.display(), &source(&entry.origin.to_string()));
        }
        match &plan.exec {
            Exec::Any => add(Kind::Run, &"any program that it can read", "the execute capability"),
            Exec::Listed(helpers) => helpers
                .iter()
                .for_each(|helper| add(Kind::Run, &helper.display(), "the profile's helpers")),
            Exec::Nothing => {}
        }
        add(Kind::Run, &plan.program.display(), "the program");
        plan.env.keys().chain(plan.env_origins.keys()).for_each(|name| {
            add(
                Kind::Variable,
                &name.display(),
                &source(plan.env_origins.get(name).map_or("the sandbox", String::as_str)),
            )
        });

        let online = rules.network != Network::None;
        if rules.network == Network::Open {
            add(Kind::Reach, &"any public host", &level(&|grants| grants.network.is_some()));
        }
        grants
            .allow_host
            .iter()
            .flatten()
            .filter(|_| online)
            .for_each(|host| add(Kind::Reach, host, &level(&|grants| grants.allow_host.is_some())));
        let needs = profile
            .as_ref()
            .map(|profile| profile.needs.as_grants(&host.places))
            .unwrap_or_default();
        for (given, from) in [(&grants, "config.toml"), (&needs, "the profile")] {
            for (kind, paths) in [(Kind::Read, &given.read), (Kind::Write, &given.write)] {
                let absent = paths.iter().flatten().filter(|path| {
                    !path.exists() && (kind == Kind::Read || capability == Capability::Execute)
                });
                absent.for_each(|path| {
                    add(kind, &path.display(), &format!("{from}; absent on this host"))
                });
            }
            let passed = given
                .env
                .iter()
                .flatten()
                .map(|grant| grant.parts())
                .filter(|(_, value)| value.is_none());
            passed.for_each(|(name, _)| {
                add(Kind::Login, &format!("${}, given to the seat", name.display()), from)
            });
        }
        for Profile { auth, sessions, setup, deliberate, execute, .. } in profile.iter() {
            let own = |file: &PathBuf| format!("~/{}", setup.directory.join(file).display());
            setup.secrets.iter().for_each(|file| {
                add(Kind::Guard, &format!("{} is never shown", own(file)), "the profile's setup")
            });
            setup.runs.iter().for_each(|file| {
                add(Kind::Guard, &format!("{} is never writable", own(file)), "the profile's setup")
            });
            let hides =
                if capability == Capability::Execute { &execute.hides } else { &deliberate.hides };
            hides.iter().for_each(|file| {
                add(Kind::Guard, &format!("{} is hidden", file.display()), "the profile")
            });
            needs
                .allow_host
                .iter()
                .flatten()
                .filter(|_| online)
                .for_each(|host| add(Kind::Reach, host, "the profile"));
            sessions.iter().for_each(|kept| {
                add(
                    Kind::Keep,
                    &format!("~/{}/**/*{{{}}}", kept.directory.display(), kept.endings.join(",")),
                    "the profile's sessions",
                )
            });
            for way in auth {
                let from = format!("signing in to {}", way.provider);
                let to = way
                    .url
                    .iter()
                    .cloned()
                    .chain(way.url_variables.iter().map(|name| format!("${name}")))
                    .collect::<Vec<_>>()
                    .join(" or ");
                let held = if way.header.is_some() {
                    format!("kept outside and sent to {to}")
                } else {
                    "given to the seat".into()
                };
                way.sources()
                    .iter()
                    .for_each(|secret| add(Kind::Login, &format!("{secret}, {held}"), &from));
                way.passes.iter().for_each(|name| add(Kind::Variable, name, &from));
                way.destinations()
                    .iter()
                    .filter(|_| online)
                    .for_each(|host| add(Kind::Reach, host, &from));
            }
        }
        for (name, value, speaks) in limits(&grants) {
            add(Kind::Limit, &format!("{name} {value}"), &level(&speaks));
        }
        items.sort();
        items.dedup_by(|a, b| (a.kind, &a.what) == (b.kind, &b.what));
        Ok(Self {
            plan,
            rules,
            grants,
            capability,
            of_a_task: dir.starts_with(&project.state),
            items,
        })
    }

    /// Whether `item`, which `other` has and this does not, takes `other` beyond this.
    fn is_exceeded_by(&self, item: &Item, other: &Self) -> bool {
        let here = self
            .plan
            .entry_over(item.what.as_ref())
            .filter(|entry| !matches!(entry.origin, Origin::Hides(_)));
        let private = other
            .plan
            .view
            .get(Path::new(&item.what))
            .is_some_and(|entry| !matches!(entry.source, Source::Host(_)));
        let covers = |wider: &Item| {
            wider.kind == Kind::Reach
                && item.what.parse::<policy::HostPattern>().is_ok_and(|host| {
                    wider
                        .what
                        .parse()
                        .is_ok_and(|wider| host.within(&wider).as_ref() == Some(&host))
                })
        };
        match item.kind {
            Kind::Hidden | Kind::Guard => false,
            Kind::Read | Kind::Write if private => false,
            Kind::Read => !here.is_some_and(|entry| matches!(entry.source, Source::Host(_))),
            Kind::Write => {
                !here.is_some_and(|entry| entry.in_place() && entry.access == Access::Write)
            }
            Kind::Run => self.plan.exec != Exec::Any,
            Kind::Reach => !self.items.iter().any(covers),
            Kind::Limit => {
                let (ours, theirs) = (&self.grants, &other.grants);
                let raised = [
                    theirs.timeout > ours.timeout,
                    theirs.memory > ours.memory,
                    theirs.processes > ours.processes,
                    theirs.disk > ours.disk,
                ];
                limits(theirs)
                    .iter()
                    .zip(raised)
                    .any(|((name, ..), raised)| raised && item.what.starts_with(name))
            }
            Kind::Variable | Kind::Login | Kind::Keep => true,
        }
    }

    /// What changes from this to `after`.
    pub fn changes(&self, after: &Self) -> Vec<Change> {
        let only = |these: &Self, those: &Self| -> Vec<Item> {
            these
                .items
                .iter()
                .filter(|item| {
                    !those.items.iter().any(|one| (one.kind, &one.what) == (item.kind, &item.what))
                })
                .cloned()
                .collect()
        };
        // Where a cover or a read-only part is gone, what lay beneath it decides.
        let uncovered = |item: &Item| {
            let now = after.plan.entry_over(item.what.as_ref()).filter(|entry| entry.in_place());
            (item.kind == Kind::Guard && after.capability == self.capability)
                || now.is_some_and(|entry| {
                    item.kind == Kind::Hidden
                        || (item.kind == Kind::Read
                            && entry.access == Access::Write
                            && entry.path != Path::new(&item.what))
                })
        };
        let added = only(after, self).into_iter().map(|item| Change {
            added: true,
            widens: self.is_exceeded_by(&item, after),
            item,
        });
        let removed = only(self, after).into_iter().map(|item| Change {
            added: false,
            widens: uncovered(&item),
            item,
        });
        let mut changes: Vec<_> = added.chain(removed).collect();
        changes.sort_by(|a, b| a.item.cmp(&b.item));
        changes
    }
}

type Speaks = fn(&Grants) -> bool;

fn limits(grants: &Grants) -> [(&'static str, String, Speaks); 4] {
    fn text(value: Option<impl ToString>) -> String {
        value.map_or("none".into(), |value| value.to_string())
    }
    [
        ("timeout", text(grants.timeout), |level| level.timeout.is_some()),
        ("memory", text(grants.memory), |level| level.memory.is_some()),
        ("processes", text(grants.processes), |level| level.processes.is_some()),
        ("disk", text(grants.disk), |level| level.disk.is_some()),
    ]
}

#[derive(PartialEq, Serialize)]
pub struct Change {
    pub added: bool,
    pub widens: bool,
    #[serde(flatten)]
    pub item: Item,
}

/// The plan and the network rules that a turn would have: its view here, or else its `native` rules
/// in that layout. Nothing is started, and no login is read.
fn plan_of(
    host: &Host,
    native: Option<&Layout>,
    (project, dir): (&Project, &Path),
    profile: Option<Profile>,
    seat: &Seat,
    capability: Capability,
    grants: &Grants,
) -> Result<(Plan, Rules)> {
    // A change must be reviewable on a host that lacks the paths which it names.
    let (mut profile, mut grants) = (profile, grants.clone());
    for paths in
        profile.iter_mut().flat_map(|profile| [&mut profile.needs.read, &mut profile.needs.write])
    {
        paths.retain(|path| host.places.expand(path).exists());
    }
    [&mut grants.read, &mut grants.write]
        .into_iter()
        .flatten()
        .for_each(|paths| paths.retain(|path| path.exists()));
    let mandate = Mandate::trial(capability, dir.starts_with(&project.state));
    let job = Job::Review(profile.clone().map(Box::new), seat.clone().into(), native.is_some());
    let request = Request::new(
        mandate,
        project,
        dir.into(),
        grants,
        job,
        worktree::Journal::new(&host.places),
    );
    let (plan, mut rules) =
        turn::plan_only(host, &native.cloned().unwrap_or_else(|| host.layout()), request)?;
    rules.hosts.extend(
        profile
            .iter()
            .flat_map(|profile| &profile.auth)
            .flat_map(|auth| auth.destinations())
            .filter_map(|host| host.parse().ok()),
    );
    Ok((plan, rules))
}
