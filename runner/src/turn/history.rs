//! A CLI's conversations, which last from one of a person's runs to the next.
//!
//! The CLI writes them straight into the project's state, so a kill loses nothing. Only later seats read
//! them: a transcript can instruct a model, so the person's own CLI never gets one.

use adapters::Profile;
use anyhow::Result;
use policy::{Additions, Capability, private_directory};
use sandbox::{Access, Source};
use worktree::Project;

const WHY: &str = "the history of your runs here";

/// Each capability and role has its own, since a transcript holds what its seat could read. Returns
/// where the directories are.
pub fn show(
    project: &Project,
    profile: &Profile,
    capability: Capability,
    role: Option<&str>,
    policy: &mut Additions,
) -> Result<std::path::PathBuf> {
    let role = role.map(|role| format!("-{role}")).unwrap_or_default();
    let place =
        project.state.join("history").join(&profile.name).join(format!("{capability}{role}"));
    let (files, shown) = (place.join("files"), policy.layout.private.join("history"));
    let home = policy.layout.home();
    for path in &profile.history {
        project.create_state()?;
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            let path: std::path::PathBuf = path.components().collect();
            let kept = place.join("home").join(&path);
            private_directory(&kept)?;
            policy.put(home.join(path), Source::Host(kept), Access::Write, WHY);
        } else {
            // A file is behind a link, since one that is mounted cannot be made or replaced.
            private_directory(&files)?;
            let name = path.file_name().unwrap_or_default();
            // It is there after the first run, and a seat may have put anything in its place.
            let _ = std::fs::File::create_new(files.join(name));
            policy.put(&shown, Source::Host(files.clone()), Access::Write, WHY);
            policy.put(home.join(path), Source::Link(shown.join(name)), Access::Read, WHY);
        }
    }
    Ok(place.join("home"))
}
