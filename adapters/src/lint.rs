//! What in a profile breaks or weakens a promise.

use crate::Profile;
use policy::lint::{Flag, grants, host_flag, variable_flag};
use policy::{Grants, Places};
use sandbox::Promise;

const SHELLS: &[&str] = &["sh", "bash", "dash", "zsh", "fish", "ksh", "busybox", "env"];

pub fn lint(profile: &Profile, places: &Places) -> Vec<Flag> {
    let mut flags = grants(&profile.needs.as_grants(places), places);
    let personal = profile.personal.paths(&profile.setup).into_iter().map(Into::into);
    flags.extend(grants(&Grants { read: Some(personal.collect()), ..Grants::default() }, places));
    let breaks = |grant, promise, why| Flag { breaks: true, promise, grant, why };
    for name in profile.helpers.iter().filter(|name| SHELLS.contains(&name.as_str())) {
        let why = "a deliberating seat could start it";
        flags.push(breaks(format!("helper {name}"), Promise::NoShell, why));
    }
    for auth in &profile.auth {
        flags.extend(auth.hosts.iter().filter_map(host_flag));
        flags.extend(auth.passes.iter().filter_map(|name| variable_flag(name)));
        let keys = auth.variables.iter().filter_map(|name| variable_flag(name));
        flags.extend(keys.filter(|flag| flag.breaks));
        for name in auth
            .passes
            .iter()
            .filter(|name| auth.variables.contains(name) || auth.headers.contains(name))
        {
            let why = "no vendor's key enters a seat. Take it out of `passes`";
            flags.push(breaks(format!("passing {name}"), Promise::NoSecrets, why));
        }
        for request in auth
            .requests
            .iter()
            .filter(|it| it.starts_with('*') || it.starts_with("DELETE") || it.ends_with(" /*"))
        {
            let (grant, why) =
                (format!("the request {request}"), "it gives the key to more than inference");
            flags.push(Flag { breaks: false, promise: Promise::NoSecrets, grant, why });
        }
        let api = auth.url.as_ref().and_then(|url| policy::endpoint("", url).ok());
        flags.extend(api.and_then(|api| host_flag(&api.into())));
        let pointers = auth.login.iter().flat_map(|it| it.fields.values().chain([&it.token]));
        for pointer in pointers.filter(|pointer| pointer.to_lowercase().contains("refresh")) {
            let why = "no seat ever gets a refresh token. Leave that field out";
            flags.push(breaks(format!("login field {pointer}"), Promise::NoSecrets, why));
        }
    }
    flags
}
