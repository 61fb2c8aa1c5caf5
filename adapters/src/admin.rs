//! An administrator's policy for a CLI, as a seat gets it.

use crate::settings::files_in;
use crate::{Profile, document};
use policy::{Additions, Error, names_a_secret};
use sandbox::{Access, Source};
use serde_json::Value;

const ORIGIN: &str = "the administrator's policy";

/// Shows the policy, without the keys in it and what only the gateway can act on.
pub fn show_policy(profile: &Profile, policy: &mut Additions) -> Result<(), Error> {
    let settings = &profile.settings;
    settings.policy.iter().for_each(|path| policy.show_if_present(path, Access::Read, ORIGIN));
    let is_policy =
        |path: &&std::path::PathBuf| settings.policy.iter().any(|top| path.starts_with(top));
    for file in settings.files.iter().filter(is_policy).flat_map(|path| files_in(path)) {
        let mut contents = document::read(&file)?;
        let removed = remove_what_stays_outside(profile, &mut contents);
        let Some(first) = removed.first() else { continue };
        if !policy.layout.tier.has_mounts() {
            return Err(Error::Refused(format!(
                "{file:?} sets {first}, which must stay outside a seat, and the {} tier cannot show a file \
                 without a part of it. Allow user namespaces: `seatbox doctor` says how",
                policy.layout.tier
            )));
        }
        let real = sandbox::resolve(&file).map_err(Error::at(&file))?;
        policy.show(&real, Access::Read, ORIGIN);
        policy.put(
            real.real,
            Source::Text(document::render(&file, contents)?),
            Access::Read,
            ORIGIN,
        );
    }
    Ok(())
}

/// Returns the names that it removed.
pub fn remove_what_stays_outside(profile: &Profile, contents: &mut Value) -> Vec<String> {
    let settings = &profile.settings;
    let secrets = profile.auth.iter().flat_map(|auth| auth.variables.iter().chain(&auth.headers));
    let table =
        settings.variables.iter().filter_map(|at| Some((at, contents.pointer(at)?.as_object()?)));
    let variables = table.flat_map(|(at, table)| table.keys().map(move |name| (at, name)));
    let is_secret = |name: &String| {
        secrets.clone().any(|it| it == name) || (name.starts_with("AWS_") && names_a_secret(name))
    };
    let mut pointers: Vec<_> = variables
        .filter(|(_, name)| is_secret(name))
        .map(|(at, name)| format!("{at}/{name}"))
        .collect();
    pointers.extend(settings.outside.iter().cloned());
    pointers.iter().filter_map(|pointer| document::take(contents, pointer)).collect()
}
