//! How the seat's git is told of the person's filters.

use crate::inert::Survey;
use anyhow::Result;
use policy::{Additions, Program, shell_word};
use sandbox::Access;

pub const LFS: &str = "lfs";

pub const WHY: &str = "git's filters";

/// The settings for the seat's git. `url` is where the gateway serves the filters.
pub fn settings(
    survey: &Survey,
    url: &str,
    policy: &mut Additions,
) -> Result<Vec<(String, Vec<u8>)>> {
    let mut settings = Vec::new();
    for (number, name) in survey.filters().into_iter().enumerate() {
        if name == LFS {
            settings.extend(survey.section("filter.lfs."));
            // A file whose contents are not on this machine stays a pointer, and the checkout goes on.
            let own = [
                ("filter.lfs.required", "true"),
                ("lfs.skipdownloaderrors", "true"),
                ("lfs.repositoryformatversion", "0"),
            ];
            settings.extend(own.map(|(key, value)| (key.into(), value.into())));
            continue;
        }
        let seatbox = Program::own()?.file;
        policy.show(&seatbox, Access::Run, WHY);
        for step in ["clean", "smudge"] {
            let command = format!(
                "{} __filter {url}/{number}/{step} -- %f",
                shell_word(&seatbox.real).replace('%', "%%")
            );
            settings.push((format!("filter.{name}.{step}"), command.into()));
        }
        settings.push((format!("filter.{name}.required"), "true".into()));
        // Git gives a diff driver the filtered file, so a driver that only decrypts has nothing to do.
        let driver = format!("diff.{name}.textconv");
        settings.extend(survey.get(&driver).map(|_| (driver.clone(), "cat".into())));
    }
    Ok(settings)
}
