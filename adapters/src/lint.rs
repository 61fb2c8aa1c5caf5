//! What in a profile breaks or weakens a promise.

use crate::Profile;
use policy::Places;
use policy::lint::{Flag, flag, grants, host_flag, variable_flag};
use sandbox::Promise;

const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "fish", "ksh", "busybox", "env"];

pub fn lint(profile: &Profile, places: &Places) -> Vec<Flag> {
    let mut flags = grants(&profile.needs.as_grants(places), places);
    let shells = profile.helpers.iter().filter(|name| SHELLS.contains(&name.as_str()));
    flags.extend(shells.filter_map(|name| {
        flag(
            format!("helper {name}"),
            Some((true, Promise::NoShell, "a deliberating seat could start it")),
        )
    }));
    for auth in &profile.auth {
        flags.extend(
            auth.hosts
                .iter()
                .filter_map(host_flag)
                .chain(auth.passes.iter().filter_map(|name| variable_flag(name))),
        );
        flags.extend(
            auth.variables.iter().filter_map(|name| variable_flag(name)).filter(|flag| flag.breaks),
        );
        flags.extend(
            auth.url.iter().filter_map(|url| host_flag(&policy::endpoint("", url).ok()?.into())),
        );
        let pointers =
            auth.login.iter().flat_map(|login| login.fields.values().chain([&login.token]));
        let refreshing = pointers.filter(|pointer| pointer.to_lowercase().contains("refresh"));
        flags.extend(refreshing.filter_map(|pointer| {
            flag(
                format!("login field {pointer}"),
                Some((
                    true,
                    Promise::NoSecrets,
                    "no seat ever gets a refresh token. Leave that field out",
                )),
            )
        }));
    }
    flags
}
