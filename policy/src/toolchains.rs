//! The host's compilers and package managers, read-only and without the secrets beside them.

use crate::places::absolute_variable;
use crate::program::is_executable;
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
const PREFIX_PARTS: [&str; 10] = [
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "pyvenv.cfg",
    "Cellar",
    "opt",
    "conf",
    "ssl/openssl.cnf",
];
/// What Go needs besides, where it lies inside a checkout and so is not shown whole.
const GO_PARTS: [&str; 4] = ["pkg", "src", "go.env", "VERSION"];
/// A directory with both files of a pair holds Go or Java and nothing else, and is shown whole.
const WHOLE: [[&str; 2]; 3] =
    [["pkg/tool", "src/runtime"], ["release", "lib/modules"], ["release", "jre/lib"]];

/// Variables that choose a toolchain or how it builds, and hold no secret. A build with other
/// values would not be the host's, and each would undo the other.
#[rustfmt::skip]
const CHOICES: &[&str] = &[
    "RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION", "NODENV_VERSION", "JAVA_HOME", "GOROOT",
    "VIRTUAL_ENV", "RUSTFLAGS", "RUSTDOCFLAGS", "CARGO_INCREMENTAL", "CARGO_BUILD_TARGET", "CC", "CXX",
    "AR", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "PKG_CONFIG_PATH", "GOFLAGS", "GOTOOLCHAIN",
    "CGO_ENABLED",
];

pub struct Toolchains<'a> {
    pub policy: &'a mut Policy,
    pub places: &'a Places,
    /// Trees that a seat can write or could have written. Nothing in them is followed.
    pub written: Vec<PathBuf>,
}

impl Toolchains<'_> {
    pub fn show(mut self) {
        let mut covered: Vec<PathBuf> =
            ["/usr", "/bin", "/sbin", "/nix/store"].map(PathBuf::from).into();
        for (usual, variable, told, parts) in MANAGERS {
            let root = absolute_variable(variable).unwrap_or_else(|| self.places.home.join(usual));
            if self.untouched(&root).is_some() {
                parts.iter().for_each(|part| self.show_part(&root.join(part), Path::new("/")));
                covered.extend(parts.iter().map(|part| root.join(part)));
                if *told {
                    self.policy.set_env(variable, root);
                }
            }
        }
        for directory in search_path() {
            if !covered.iter().any(|tree| directory.starts_with(tree)) {
                self.show_programs(&directory, &mut covered);
            }
        }
        for prefix in ["GOROOT", "JAVA_HOME"].into_iter().filter_map(absolute_variable) {
            self.show_whole(&prefix);
        }
        for (name, value) in CHOICES.iter().filter_map(|name| Some((name, env::var_os(name)?))) {
            self.policy.set_env(name, value);
        }
        self.policy.set_env("RUSTUP_AUTO_INSTALL", "0");
        if !self.policy.layout.tier.has_mounts() {
            // Java takes its home from the host's list of users, and not from HOME.
            let home = self.policy.layout.home();
            self.policy.set_env("MAVEN_OPTS", format!("-Duser.home={}", home.display()));
            self.policy.set_env("GRADLE_USER_HOME", home.join(".gradle"));
            // pnpm keeps its locks there, or else in /tmp, whatever TMPDIR says.
            self.policy.set_env("XDG_RUNTIME_DIR", self.policy.layout.private_temp());
        }
    }

    fn show_programs(&mut self, directory: &Path, covered: &mut Vec<PathBuf>) {
        let Some(found) = self.untouched(directory) else { return };
        // Any directory can be on PATH, and one that is not a `bin` may hold more than programs.
        let is_bin = found.real.as_os_str().as_encoded_bytes().ends_with(b"bin");
        for entry in found.real.read_dir().into_iter().flatten().flatten() {
            // `~/.local/bin` and its like hold links to programs that are installed elsewhere.
            let path = directory.join(entry.file_name());
            let wanted = !is_bin || entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if let Some(program) =
                (wanted && is_executable(&path)).then(|| self.untouched(&path)).flatten()
            {
                self.policy.show(&program, Access::Run, WHY);
                self.show_installation(&program.real, covered);
            }
        }
        if is_bin {
            self.policy.show(&found, Access::Run, WHY);
            self.show_installation(&found.real.join("_"), covered);
        }
    }

    fn show_installation(&mut self, program: &Path, covered: &mut Vec<PathBuf>) {
        let packages = program.ancestors().filter(|above| above.ends_with("node_modules")).last();
        let bin = program.parent().filter(|bin| bin.ends_with("bin"));
        let Some(tree) =
            packages.or(bin).filter(|tree| !covered.iter().any(|shown| tree.starts_with(shown)))
        else {
            return;
        };
        covered.push(tree.into());
        self.show_part(tree, tree);
        // Beside `~/bin` and `~/.local/bin`, `share` and `src` are the person's own data.
        let prefix = tree.with_file_name("");
        let personal = self.places.holds_home(&prefix)
            || prefix.parent() == Some(&self.places.home)
            || prefix.join(".git").exists();
        let parts = if personal { &PREFIX_PARTS[..4] } else { &PREFIX_PARTS[..] };
        if packages.is_some() || self.show_whole(&prefix) {
            return;
        }
        // This may be another project's virtual environment, so no link is followed out of it.
        let go = GO_PARTS.iter().filter(|_| !personal && prefix.join("go.env").exists());
        parts.iter().chain(go).for_each(|part| self.show_part(&prefix.join(part), &prefix));
    }

    /// Says whether `prefix` is a toolchain of the kind that is shown whole.
    fn show_whole(&mut self, prefix: &Path) -> bool {
        let is_one = WHOLE.iter().any(|marks| marks.iter().all(|mark| prefix.join(mark).exists()))
            && !self.places.state.starts_with(prefix)
            // In a project, a seat could have made those files.
            && crate::enclosing_checkout(prefix).is_none_or(|(top, _)| self.places.holds_home(top));
        is_one.then(|| self.show_part(prefix, Path::new("/"))).is_some()
    }

    fn show_part(&mut self, path: &Path, within: &Path) {
        if let Some(found) = self.untouched(path).filter(|found| found.real.starts_with(within)) {
            self.policy.show(&found, Access::Run, WHY);
        }
    }

    /// Resolves a path that exists, unless a seat had a say in where it leads or it takes in HOME.
    fn untouched(&self, path: &Path) -> Option<Resolved> {
        let found = path.exists().then(|| resolve(path).ok())??;
        let seats = found.hops().any(|hop| self.written.iter().any(|tree| hop.starts_with(tree)));
        (!seats && !self.places.holds_home(&found.real)).then_some(found)
    }
}
