//! Everything that a seat can read, write, run and reach, taken from the plan that would be enforced.

use super::items::{Item, Kind, of_a_profile};
use crate::turn::{self, Host, Job, Mandate, Request};
use adapters::Profile;
use anyhow::Result;
use policy::{Capability, Grants, Network, Role, Rules};
use sandbox::{Access, Exec, Layout, Origin, Plan, Source};
use serde::Serialize;
use std::collections::BTreeSet;
use std::path::Path;
use store::Seat;
use worktree::{Journal, Project};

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
        let of_a_task = dir.starts_with(&project.state);
        let (present, given) = without_absent_paths(host, profile.clone(), grants.clone());
        let job = Job::Review(present.map(Box::new), seat.clone().into(), native.is_some());
        let (mandate, journal) =
            (Mandate::trial(capability, of_a_task), Journal::new(&host.places));
        let request = Request::new(mandate, project, dir.into(), given, job, journal);
        let layout = native.cloned().unwrap_or_else(|| host.layout());
        let (plan, mut rules) = turn::plan_only(host, &layout, request)?;
        let logins = profile.iter().flat_map(|profile| &profile.auth);
        rules.hosts.extend(logins.flat_map(|auth| auth.destinations()).flat_map(|it| it.parse()));
        let name = Some(&*seat.name).filter(|name| !name.is_empty());
        let mut levels = vec![("config.toml".to_owned(), host.standing(project, name)?)];
        if let Some(role) = &seat.role {
            levels.push((format!("the role {role}"), Role::load(&host.places, role)?));
        }
        // A plan says `--read` and the like. With no flag in play, one of the levels gave it.
        let level = |speaks: &dyn Fn(&Grants) -> bool| {
            let names: Vec<_> = levels
                .iter()
                .filter(|(_, grants)| speaks(grants))
                .map(|(name, _)| name.as_str())
                .collect();
            if names.is_empty() { "the default".into() } else { names.join(" and ") }
        };
        let is_narrowed =
            grants.tools != Grants::usual(capability).tools || grants.within.is_some();
        let source = |origin: &Origin, access| match (origin, access) {
            (Origin::Flag(_), Access::Write) => level(&|grants| grants.write.is_some()),
            (Origin::Flag(_), _) => level(&|grants| grants.read.is_some()),
            (Origin::Directory, _) if is_narrowed => {
                let levels = level(&|grants| grants.tools.is_some() || grants.within.is_some());
                format!("the directory, narrowed by {levels}")
            }
            _ => origin.to_string(),
        };

        let mut items = Vec::new();
        let mut add = |kind, what: &dyn ToString, from: &str| {
            items.push(Item {
                kind,
                what: what.to_string(),
                from: from.into(),
                is_the_profiles: false,
            })
        };
        for entry in plan.view.values().filter(|entry| !matches!(entry.source, Source::Link(_))) {
            let kind = match (matches!(entry.origin, Origin::Hides(_)), entry.access) {
                (true, _) => Kind::Hidden,
                (_, Access::Write) => Kind::Write,
                _ => Kind::Read,
            };
            add(kind, &entry.path.display(), &source(&entry.origin, entry.access));
        }
        if of_a_task && plan.exec == Exec::Any && grants.within.is_none() {
            let named = grants.leave_out.iter().map(|glob| format!(", {}", glob.0));
            let what = format!(
                "what git ignores in the checkout, less secret and held files{}",
                String::from_iter(named)
            );
            add(Kind::Read, &what, worktree::warm::IGNORED);
        }
        match &plan.exec {
            Exec::Any => add(Kind::Run, &"any program that it can read", "the execute capability"),
            Exec::Listed(helpers) => helpers
                .iter()
                .for_each(|helper| add(Kind::Run, &helper.display(), "the profile's helpers")),
            Exec::Nothing => {}
        }
        add(Kind::Run, &plan.program.display(), "the program");
        for name in plan.env.keys().chain(plan.env_origins.keys()) {
            let origin = plan.env_origins.get(name).map_or("the sandbox", String::as_str);
            let is_granted = grants.env.iter().flatten().any(|grant| grant.parts().0 == name);
            let from =
                if is_granted { level(&|grants| grants.env.is_some()) } else { origin.into() };
            add(Kind::Variable, &name.display(), &from);
        }

        let online = rules.network != Network::None;
        if rules.network == Network::Open {
            add(Kind::Reach, &"any public host", &level(&|grants| grants.network.is_some()));
        }
        let needs = profile.as_ref().map(|it| it.needs.as_grants(&host.places)).unwrap_or_default();
        let of_hosts = level(&|grants| grants.allow_host.is_some());
        for (given, from, of_hosts) in
            [(&grants, "config.toml", &*of_hosts), (&needs, "the profile", "the profile")]
        {
            for host in given.allow_host.iter().flatten().filter(|_| online) {
                add(Kind::Reach, host, of_hosts);
            }
            for rule in given.allow_request.iter().flatten().filter(|_| online) {
                add(Kind::Request, rule, from);
                add(Kind::Reach, &rule.host, from);
            }
            for rule in &given.only_requests {
                add(Kind::Guard, &format!("{} takes at most {rule}", rule.host), "the role");
            }
            for secret in given.secret.iter().flatten().filter(|_| online) {
                add(
                    Kind::Login,
                    &format!("${}, kept outside and sent to {}", secret.name, secret.host),
                    from,
                );
                add(Kind::Reach, &secret.host, from);
            }
            given.publish.iter().flatten().for_each(|port| add(Kind::Publish, port, from));
            let written = given.write.as_ref().filter(|_| capability == Capability::Execute);
            for (kind, paths) in [(Kind::Read, given.read.as_ref()), (Kind::Write, written)] {
                for path in paths.into_iter().flatten().filter(|path| !path.exists()) {
                    add(kind, &path.display(), &format!("{from}; absent on this host"));
                }
            }
            let variables = given.env.iter().flatten().map(|grant| grant.parts());
            for (name, _) in variables.filter(|(_, value)| value.is_none()) {
                add(Kind::Login, &format!("${}, given to the seat", name.display()), from);
            }
        }
        for (name, value, speaks) in limits(&grants) {
            add(Kind::Limit, &format!("{name} {value}"), &level(&speaks));
        }
        items.extend(profile.iter().flat_map(|it| of_a_profile(it, capability, online)));
        items.sort();
        items.dedup_by(|a, b| (a.kind, &a.what) == (b.kind, &b.what));
        Ok(Self { plan, rules, grants, capability, of_a_task, items })
    }

    /// Whether `item`, which `other` has and this does not, takes `other` beyond this.
    fn is_exceeded_by(&self, item: &Item, other: &Self) -> bool {
        let here = self
            .plan
            .entry_over(item.what.as_ref())
            .filter(|entry| !matches!(entry.origin, Origin::Hides(_)));
        let private =
            other.plan.view.get(Path::new(&item.what)).is_some_and(|entry| !entry.is_the_hosts());
        let as_host = |item: &Item| item.what.parse::<policy::HostPattern>().ok();
        let covers = |wider: &Item| {
            let hosts = as_host(item).zip(as_host(wider)).filter(|_| wider.kind == Kind::Reach);
            hosts.is_some_and(|(host, wider)| host.within(&wider).as_ref() == Some(&host))
        };
        match item.kind {
            Kind::Hidden | Kind::Guard => false,
            Kind::Read | Kind::Write if private => false,
            Kind::Read => !here.is_some_and(sandbox::Entry::is_the_hosts),
            Kind::Write => {
                let is_the_same = |entry: &sandbox::Entry| {
                    entry.path == Path::new(&item.what) && entry.is_the_hosts()
                };
                !here.is_some_and(|entry| {
                    (entry.in_place() || is_the_same(entry)) && entry.access == Access::Write
                })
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
            Kind::Request
                if other.rules.requests[0].iter().any(|it| it.to_string() == item.what) =>
            {
                let host = item
                    .what
                    .split([' ', '/'])
                    .nth(1)
                    .and_then(|it| it.parse::<policy::HostPattern>().ok());
                // A rule narrows a host that was granted whole.
                host.map(|it| it.first_endpoint())
                    .is_none_or(|at| self.rules.inspects(&at) || self.rules.standing(&at).is_none())
            }
            Kind::Request | Kind::Publish | Kind::Variable | Kind::Login | Kind::Keep => true,
        }
    }

    /// What changes from this to `after`.
    pub fn changes(&self, after: &Self) -> Vec<Change> {
        let only = |these: &Self, those: &Self| -> Vec<Item> {
            let theirs = BTreeSet::from_iter(those.items.iter().map(|it| (it.kind, &it.what)));
            these
                .items
                .iter()
                .filter(|it| !theirs.contains(&(it.kind, &it.what)))
                .cloned()
                .collect()
        };
        // Where a cover or a read-only part is gone, what lay beneath it decides.
        let uncovered = |item: &Item| {
            let now = after.plan.entry_over(item.what.as_ref()).filter(|entry| entry.in_place());
            let is_unruled = |rule: &policy::RequestRule| {
                let at = rule.host.first_endpoint();
                after.rules.standing(&at).is_some()
                    && !after.rules.requests[0].iter().any(|it| it.host.matches(&at))
            };
            (item.kind == Kind::Guard && after.capability == self.capability)
                || self.rules.requests[0]
                    .iter()
                    .any(|rule| rule.to_string() == item.what && is_unruled(rule))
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

/// A change must be reviewable on a host that lacks the paths which it names.
fn without_absent_paths(
    host: &Host,
    mut profile: Option<Profile>,
    mut grants: Grants,
) -> (Option<Profile>, Grants) {
    for paths in profile.iter_mut().flat_map(|it| [&mut it.needs.read, &mut it.needs.write]) {
        paths.retain(|path| host.places.expand(path).exists());
    }
    for paths in [&mut grants.read, &mut grants.write].into_iter().flatten() {
        paths.retain(|path| path.exists());
    }
    (profile, grants)
}
