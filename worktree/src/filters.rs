//! Git's filters, for a seat.
//!
//! Git LFS holds no secret, and runs in the seat on a store of its own. Any other filter may need a
//! key, as git-crypt does, so it runs in a second sandbox that the seat asks through its gateway.

use crate::filter_settings::{LFS, WHY};
use crate::git::object_id;
use crate::inert::Survey;
use crate::private::Checkout;
use anyhow::{Context, Result};
use policy::{GitDirs, PolicyBuilder, Program};
use sandbox::{Access, Exec, Policy, Source};
use sha2::{Digest, Sha256};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

const POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// The sandbox for the filters other than LFS, if there are any. It sees the real git directory,
/// the `scripts` that git's settings name, and the toolchains of the `seat`, but not its files.
pub fn sandbox(
    survey: &Survey,
    checkout: &Checkout,
    dirs: &GitDirs,
    scripts: &[PathBuf],
    seat: &Policy,
) -> Result<Option<PolicyBuilder>> {
    let (names, top) = (survey.filters(), &*checkout.git.top);
    if names.iter().all(|name| *name == LFS) {
        return Ok(None);
    }
    let is_a_tool = |entry: &&sandbox::Entry| {
        (entry.access == Access::Run || matches!(entry.source, Source::Link(_)))
            && !entry.path.starts_with(top)
            && !entry.path.starts_with(&seat.layout.private)
    };
    let mut settings = survey.section("filter.");
    for name in &names {
        let has = |step: &str| {
            survey.get(&format!("filter.{name}.{step}")).is_some_and(|command| !command.is_empty())
        };
        let missing = ["clean", "smudge"].into_iter().filter(|step| !has(step) && !has("process"));
        settings.extend(missing.map(|step| (format!("filter.{name}.{step}"), "cat".into())));
        // A filter that fails here for want of a file must not let the contents through as they are.
        settings.push((format!("filter.{name}.required"), "true".into()));
    }
    let mut helper = PolicyBuilder::for_helper(
        &seat.layout,
        Exec::Any,
        &Program::own()?,
        top,
        Default::default(),
    );
    helper.add_arguments(["__filters"].into_iter().chain(names));
    helper.add(WHY, |policy| {
        for tool in seat.entries.iter().filter(is_a_tool) {
            policy.put(&tool.path, tool.source.clone(), tool.access, tool.origin.clone());
        }
        policy.put(top, Source::Empty, Access::Read, WHY);
        let of_git = [&dirs.common, &dirs.own, &top.join(".git"), &checkout.git.program.0];
        of_git
            .into_iter()
            .chain(scripts)
            .for_each(|path| policy.show_if_present(path, Access::Run, WHY));
        seat.env.iter().for_each(|(name, value)| policy.set_env_unless_set(name, value));
        policy.set_env("PATH", checkout.git.search_path());
        policy.set_env("GIT_CONFIG_COUNT", settings.len().to_string());
        for (number, (key, value)) in settings.into_iter().enumerate() {
            policy.set_env(format!("GIT_CONFIG_KEY_{number}"), key);
            policy.set_env(format!("GIT_CONFIG_VALUE_{number}"), super::git::path_of(&value));
        }
    });
    Ok(Some(helper))
}

/// Copies the large files that the seat added to its own store into the real one, if each is what
/// its name says.
pub fn import_large_files(checkout: &Checkout, private: &Path) -> Result<()> {
    let Some(store) = &checkout.large_files else { return Ok(()) };
    let mut objects = vec![private.join("lfs/objects")];
    for _level in 0..3 {
        objects = objects
            .iter()
            .flat_map(|path| path.read_dir())
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
    }
    for object in objects.iter().filter(|path| path.is_file()) {
        let name = object.file_name().unwrap_or_default().as_encoded_bytes();
        let Some(id) = object_id(name).filter(|id| id.len() == 64) else { continue };
        let real = store.join(&id[..2]).join(&id[2..4]).join(id);
        (!real.exists())
            .then(|| copy_checked(object, &real, id))
            .transpose()
            .with_context(|| format!("cannot write {real:?}"))?;
    }
    Ok(())
}

fn copy_checked(from: &Path, to: &Path, sha256: &str) -> io::Result<()> {
    let directory = to.parent().unwrap_or(to);
    fs::create_dir_all(directory)?;
    let readable = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(directory)?;
    let (mut source, mut digest, mut buffer) =
        (File::open(from)?, Sha256::new(), vec![0; 256 << 10]);
    while let count @ 1.. = source.read(&mut buffer)? {
        digest.update(&buffer[..count]);
        draft.write_all(&buffer[..count])?;
    }
    if hex::encode(digest.finalize()) == sha256 {
        draft.persist(to)?;
    }
    Ok(())
}

/// A line on those of `paths` that are only pointers, because a seat cannot download their contents.
pub fn missing_large_files<'a>(
    checkout: &Checkout,
    paths: impl Iterator<Item = &'a PathBuf>,
) -> Option<String> {
    checkout.large_files.as_ref()?;
    let is_pointer = |path: &&PathBuf| {
        let file = checkout.git.top.join(path);
        file.symlink_metadata()
            .is_ok_and(|found| found.is_file() && (100..200).contains(&found.len()))
            && fs::read(file).is_ok_and(|text| text.starts_with(POINTER))
    };
    let pointers: Vec<_> = paths.filter(is_pointer).collect();
    (!pointers.is_empty()).then(|| {
        format!("Git LFS cannot download in a seat, so these are only pointers: {}. To get them: git lfs pull", policy::text::listed(pointers))
    })
}
