//! The host's compilers and package managers, read-only and without the secrets beside them.

use crate::locate::is_executable;
use crate::places::absolute_variable;
use crate::{Places, search_path};
use sandbox::{Access, Policy, Resolved, resolve};
use std::env;
use std::path::{Path, PathBuf};

const WHY: &str = "toolchain";

/// A manager's root: where it is in HOME, the variable that moves it, whether the seat is told,
/// and the parts of it that are safe to show.
const MANAGERS: &[(&str, &str, bool, &[&str])] = &[
    (".cargo", "CARGO_HOME", false, &["bin"]),
    (".rustup", "RUSTUP_HOME", true, &["toolchains", "settings.toml"]),
    (
        ".pyenv",
        "PYENV_ROOT",
        true,
        &["bin", "libexec", "plugins", "pyenv.d", "shims", "version", "versions"],
    ),
    (".rbenv", "RBENV_ROOT", true, &["bin", "libexec", "rbenv.d", "shims", "version", "versions"]),
    (
        ".nodenv",
        "NODENV_ROOT",
        true,
        &["bin", "libexec", "nodenv.d", "shims", "version", "versions"],
    ),
    (".nvm", "NVM_DIR", false, &["versions"]),
    (".volta", "VOLTA_HOME", true, &["bin", "tools"]),
    (".asdf", "ASDF_DATA_DIR", true, &["bin", "installs", "lib", "plugins", "shims"]),
    (".local/share/mise", "MISE_DATA_DIR", true, &["installs", "shims"]),
    (".local/share/uv/python", "UV_PYTHON_INSTALL_DIR", true, &[""]),
    (".sdkman", "SDKMAN_DIR", false, &["candidates"]),
];

/// What an installation keeps beside its `bin`, short of settings and data.
const PREFIX_PARTS: [&str; 12] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "pyvenv.cfg",
    "Cellar",
    "opt",
    "pkg",
    "src",
    "go.env",
    "conf",
];

/// Variables that choose a toolchain and hold no secret.
const CHOICES: [&str; 7] = [
    "RUSTUP_TOOLCHAIN",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "NODENV_VERSION",
    "JAVA_HOME",
    "GOROOT",
    "VIRTUAL_ENV",
];

/// Call this after the writable grants are in `policy`: nothing that a seat can write is followed.
pub(crate) fn show(policy: &mut Policy, places: &Places) {
    let mut covered: Vec<PathBuf> =
        ["/usr", "/bin", "/sbin", "/nix/store"].map(PathBuf::from).into();
    for (usual, variable, told, parts) in MANAGERS {
        let root = absolute_variable(variable).unwrap_or_else(|| places.home.join(usual));
        if root.exists() && untouched(policy, places, &root).is_some() {
            parts.iter().for_each(|part| show_part(policy, places, &root.join(part)));
            covered.extend(parts.iter().map(|part| root.join(part)));
            if *told {
                policy.set_env(variable, root);
            }
        }
    }
    for directory in search_path() {
        if covered.iter().any(|tree| directory.starts_with(tree)) {
            continue;
        }
        let Some(found) = untouched(policy, places, &directory) else { continue };
        // `~/.local/bin` and its like hold links to programs that are installed elsewhere.
        let entries = found.real.read_dir().into_iter().flatten().flatten();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let runs = is_executable(&link.path());
            if let Some(program) = untouched(policy, places, &link.path()).filter(|_| runs) {
                policy.show(&program, Access::Run, WHY);
                show_installation(policy, places, &program.real, &mut covered);
            }
        }
        if found.real.file_name().is_some_and(|name| name.as_encoded_bytes().ends_with(b"bin")) {
            policy.show(&found, Access::Run, WHY);
            show_installation(policy, places, &found.real.join("_"), &mut covered);
        } else {
            // Any directory can be on PATH, and one that is not a `bin` may hold more than programs.
            let entries = found.real.read_dir().into_iter().flatten().flatten();
            let programs = entries.filter(|entry| is_executable(&entry.path()));
            programs.for_each(|program| {
                show_part(policy, places, &directory.join(program.file_name()))
            });
        }
    }
    for (name, value) in CHOICES.iter().filter_map(|name| Some((name, env::var_os(name)?))) {
        policy.set_env(name, value);
    }
    policy.set_env("RUSTUP_AUTO_INSTALL", "0");
}

fn show_installation(
    policy: &mut Policy,
    places: &Places,
    program: &Path,
    covered: &mut Vec<PathBuf>,
) {
    let packages = program.ancestors().filter(|above| above.ends_with("node_modules")).last();
    let bin = program.parent().filter(|bin| bin.ends_with("bin"));
    let Some(tree) =
        packages.or(bin).filter(|tree| !covered.iter().any(|shown| tree.starts_with(shown)))
    else {
        return;
    };
    covered.push(tree.into());
    show_part(policy, places, tree);
    // Beside `~/bin` and `~/.local/bin`, `share` and `src` are the person's own data.
    let prefix = tree.with_file_name("");
    let personal = places.holds_home(&prefix)
        || prefix.parent() == Some(&places.home)
        || prefix.join(".git").exists();
    let parts = if personal { &PREFIX_PARTS[..4] } else { &PREFIX_PARTS[..] };
    let go = prefix.join("go.env").exists();
    for part in
        parts.iter().filter(|part| packages.is_none() && (go || !["pkg", "src"].contains(part)))
    {
        show_part(policy, places, &prefix.join(part));
    }
}

fn show_part(policy: &mut Policy, places: &Places, path: &Path) {
    if let Some(found) = path.exists().then(|| untouched(policy, places, path)).flatten() {
        policy.show(&found, Access::Run, WHY);
    }
}

/// Resolves a path that exists, unless a seat had a say in where it leads or it takes in HOME.
fn untouched(policy: &Policy, places: &Places, path: &Path) -> Option<Resolved> {
    let found =
        resolve(path).ok().filter(|found| found.exists && !places.holds_home(&found.real))?;
    let seats = found.hops().any(|hop| policy.can_write(hop) || hop.starts_with(&places.state));
    (!seats).then_some(found)
}
