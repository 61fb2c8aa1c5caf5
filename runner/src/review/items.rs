//! The items that a seat's reach is listed in.

use adapters::Profile;
use policy::Capability;
use serde::Serialize;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Write,
    Read,
    Run,
    Reach,
    /// A request that gets the vendor's key, or one of the only ones that a host takes.
    Request,
    Publish,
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
    /// Whether it is how the CLI signs in or is set up, and no grant.
    #[serde(skip)]
    pub is_the_profiles: bool,
}

/// What a profile asks for on any host, whether or not this one has the file or the login.
pub fn of_a_profile(profile: &Profile, capability: Capability, online: bool) -> Vec<Item> {
    let Profile { auth, sessions, history, personal, setup, settings, deliberate, execute, .. } =
        profile;
    let mut items = Vec::new();
    let mut add = |kind, what: &dyn ToString, from: &str| {
        items.push(Item { kind, what: what.to_string(), from: from.into(), is_the_profiles: true })
    };
    for path in personal.paths(setup) {
        add(Kind::Read, &path.display(), "your set-up, in your own runs");
    }
    for path in history {
        add(Kind::Keep, &Path::new("~").join(path).display(), "the history of your own runs");
    }
    for domain in &settings.preferences {
        add(
            Kind::Login,
            &format!("a Mac's preferences in {domain}, given to the seat"),
            "the profile's settings",
        );
    }
    for (files, never) in [(&setup.secrets, "shown"), (&setup.runs, "writable")] {
        for file in files.iter().map(|file| {
            if file.starts_with("~") {
                file.clone()
            } else {
                Path::new("~").join(&setup.directory).join(file)
            }
        }) {
            let guard = format!("{} is never {never}", file.display());
            add(Kind::Guard, &guard, "the profile's setup");
        }
    }
    let turn = if capability == Capability::Execute { execute } else { deliberate };
    for file in &turn.hides {
        add(Kind::Guard, &format!("{} is hidden", file.display()), "the profile");
    }
    for kept in sessions {
        let files = format!("~/{}/**/*{{{}}}", kept.directory.display(), kept.endings.join(","));
        add(Kind::Keep, &files, "the profile's sessions");
    }
    for file in &settings.files {
        add(Kind::Login, &format!("the provider in {}", file.display()), "the profile's settings");
    }
    for (name, sources) in &settings.values {
        add(Kind::Login, &format!("{name} is {}", sources.join(" or ")), "the profile's settings");
    }
    for path in &settings.policy {
        add(
            Kind::Login,
            &format!("the policy in {}, given to the seat", path.display()),
            "the profile's settings",
        );
    }
    for way in auth.iter().filter(|way| way.unsupported.is_none()) {
        let from = format!("signing in to {}", way.provider);
        let variables = way.url_variables.iter().map(|name| format!("${name}"));
        let to = Vec::from_iter(way.url.iter().cloned().chain(variables)).join(" or ");
        let sent = if to.is_empty() { to } else { format!(" and sent to {to}") };
        for secret in way.sources() {
            add(Kind::Login, &format!("{secret}, kept outside{sent}"), &from);
        }
        let base = way
            .url
            .as_deref()
            .map_or("{{url}}", |url| url.split_once("://").map_or(url, |it| it.1));
        for request in way.requests().into_iter().filter(|_| online) {
            add(Kind::Request, &request.replacen(" /", &format!(" {base}/"), 1), &from);
        }
        way.passes.iter().for_each(|name| add(Kind::Variable, name, &from));
        for host in way.destinations().iter().filter(|_| online) {
            let is_whole = way.hosts.iter().any(|it| it.to_string() == *host);
            add(
                Kind::Reach,
                host,
                &format!("{from}{}", if is_whole { "" } else { ", for inference only" }),
            );
        }
    }
    items
}
