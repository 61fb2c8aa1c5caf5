//! What makes the system look ordinary to a seat: programs' own files in `/etc`, and its terminal.

use crate::secret_text::{self, Text};
use crate::{MAX_SETTINGS, Places, read_text};
use sandbox::{Access, Origin, Policy, Source, Tier};
use std::env;
use std::path::{Path, PathBuf};

/// Tables and code that packages install. A name that ends in `*` stands for all that start so.
#[rustfmt::skip]
const TABLES: &[&str] = &[
    "debian_version", "lsb-release", "fedora-release", "redhat-release", "alpine-release", "timezone",
    "gai.conf", "networks", "rpc", "netconfig", "shells", "inputrc", "locale.alias", "magic", "magic.mime",
    "manpath.config", "man_db.conf", "groff", "papersize", "texmf", "xml", "sgml", "ld.so.conf", "ld.so.conf.d",
    "ImageMagick-*", "ghostscript", "libreoffice", "mono", "openal", "vulkan", "OpenCL",
];
/// Settings that an administrator may have put a secret in. Each file is read before it is shown.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "bash.bashrc", "bashrc", "zsh", "zshrc", "vim", "vimrc", "nanorc", "emacs", "tmux.conf", "chromium", "chromium.d",
    "firefox*", "python*", "perl", "php", "php.ini", "php.d", "R", "gdb", "postgresql-common",
];
/// Debian publishes the keys in this file.
const PUBLIC: &str = "/etc/chromium.d/apikeys";
/// A directory of settings with more files is not shown.
const MAX_FILES: usize = 200;

fn is_among(names: &[&str], name: &str) -> bool {
    names.iter().any(|it| it.strip_suffix('*').map_or(*it == name, |start| name.starts_with(start)))
}

/// `/etc` as a whole holds `shadow`, keys and tokens, so its parts are named one by one.
pub(super) fn show_etc(policy: &mut Policy) {
    let listed = Path::new("/etc").read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = listed.map(|entry| entry.path()).collect();
    paths.sort_unstable();
    let is_linux = cfg!(target_os = "linux") && policy.layout.tier != Tier::Seatbelt;
    for path in paths.iter().filter(|_| is_linux) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if is_among(TABLES, &name) {
            policy.show_if_present(path, Access::Read, "system");
        } else if let Some(secret) = is_among(SETTINGS, &name).then(|| secrets_in(path)).flatten()
            && !secret.contains(path)
        {
            policy.show_if_present(path, Access::Read, "system");
            for file in secret.iter().filter_map(|file| file.canonicalize().ok()) {
                // A program may read each file in such a directory, and stop at one that is closed.
                let blank = if file.is_dir() { Source::Empty } else { Source::Text(Vec::new()) };
                policy.put(file, blank, Access::Read, Origin::Hides("a secret file".into()));
            }
        }
    }
}

/// What is beneath `top` and is not for everyone to read, or has a secret outside its comments.
fn secrets_in(top: &Path) -> Option<Vec<PathBuf>> {
    use std::os::unix::fs::MetadataExt;
    let (mut pending, mut secret) = (vec![top.to_owned()], Vec::new());
    for _ in 0..MAX_FILES {
        let Some(path) = pending.pop() else { return Some(secret) };
        // A link is only as visible as what it leads to.
        let found = if path == top { path.metadata() } else { path.symlink_metadata() }.ok()?;
        let has_one = || {
            let text = read_text(&path, MAX_SETTINGS).ok().flatten();
            text.is_none_or(|text| {
                let mut lines = text.lines().filter(|it| !it.trim_start().starts_with(['#', ';']));
                lines.any(|line| secret_text::holds_one(&line.replace(" = ", "="), Text::Script))
            })
        };
        if found.mode() & 0o004 == 0 || (found.is_file() && path != Path::new(PUBLIC) && has_one())
        {
            secret.push(path);
        } else if found.is_dir() {
            pending.extend(path.read_dir().ok()?.flatten().map(|entry| entry.path()));
        }
    }
    None
}

/// Gives the seat the description of the person's terminal, if that is not among the system's.
pub(super) fn show_terminal(policy: &mut Policy, places: &Places) {
    let Some(name) = env::var("TERM").ok().filter(|it| !it.is_empty() && !it.contains('/')) else {
        return;
    };
    let named = ["TERMINFO", "TERMINFO_DIRS"].into_iter().filter_map(env::var_os);
    let named = named.flat_map(|list| Vec::from_iter(env::split_paths(&list)));
    let letter = name.as_bytes()[0];
    // A disk that ignores letter case has the first letter in hexadecimal.
    let inside =
        [char::from(letter).into(), format!("{letter:x}")].map(|it| Path::new(&it).join(&name));
    let tops = named.chain([places.home.join(".terminfo"), "/etc/terminfo".into()]);
    let files =
        tops.filter(|top| top.is_absolute()).flat_map(|top| inside.clone().map(|it| top.join(it)));
    // These are the two marks with which a compiled description starts.
    let is_one = |bytes: &Vec<u8>| bytes.starts_with(b"\x1a\x01") || bytes.starts_with(b"\x1e\x02");
    if let Some(bytes) = files.filter(|it| it.is_file()).flat_map(std::fs::read).find(is_one) {
        for file in inside.map(|it| policy.layout.home().join(".terminfo").join(it)) {
            policy.put(file, Source::Text(bytes.clone()), Access::Write, "your terminal");
        }
    }
}
