//! Grants that break or weaken a promise.

use crate::places::absolute_variable;
use crate::{Grants, HostPattern, Network, Places, search_path, shell_word};
use sandbox::Promise;
use serde::Serialize;
use std::path::{Path, PathBuf};

/// What a login shell, a desktop session, git, a toolchain or a vendor CLI runs from HOME.
#[rustfmt::skip]
const RUN_FROM_HOME: &[&str] = &[
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".zshrc", ".zshenv", ".zprofile", ".ssh",
    ".gitconfig", ".config/git", ".config/fish", ".config/autostart", ".config/systemd", ".tmux.conf",
    ".local/bin", "Library/LaunchAgents", ".cargo/bin", ".cargo/config.toml", ".rustup/toolchains",
    ".npmrc", ".vimrc", ".config/nvim", ".claude", ".codex", ".copilot", ".gemini", ".pi",
    ".config/opencode",
];
const SECRETS_IN_HOME: &[&str] = &[
    ".ssh",
    ".aws",
    ".gnupg",
    ".kube",
    ".docker",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".config/gh",
    ".config/gcloud",
    ".git-credentials",
];
/// Anyone can have a name beneath these.
#[rustfmt::skip]
const SHARED_DOMAINS: &[&str] = &[
    "amazonaws.com", "s3.amazonaws.com", "cloudfront.net", "azurewebsites.net", "blob.core.windows.net",
    "googleapis.com", "appspot.com", "github.io", "gitlab.io", "herokuapp.com", "vercel.app",
    "netlify.app", "workers.dev", "pages.dev", "ngrok.io", "ngrok-free.app", "co.uk", "com.au", "co.jp",
];

#[derive(Clone, Debug, Serialize)]
pub struct Flag {
    /// If false, it weakens the promise.
    pub breaks: bool,
    pub promise: Promise,
    pub grant: String,
    pub why: &'static str,
}

impl Flag {
    /// Whether no seat may start with this grant.
    pub fn is_refused(&self) -> bool {
        self.breaks && self.promise != Promise::NoShell
    }
}

type Verdict = Option<(bool, Promise, &'static str)>;

fn flag(grant: String, verdict: Verdict) -> Option<Flag> {
    verdict.map(|(breaks, promise, why)| Flag { breaks, promise, grant, why })
}

fn real(path: &Path) -> PathBuf {
    sandbox::resolve(path).map_or(path.into(), |found| found.real)
}

fn path_verdict(path: &Path, writes: bool, places: &Places) -> Verdict {
    use Promise::{NoApproval, NoSecrets};
    let overlaps = |other: &Path| path.starts_with(real(other)) || real(other).starts_with(path);
    let in_home = |names: &[&str]| names.iter().any(|name| overlaps(&places.home.join(name)));
    let boards = [places.state.clone(), places.config.clone(), places.home.join(".mooting")];
    let sockets = [
        absolute_variable("XDG_RUNTIME_DIR"),
        Some(format!("/run/user/{}", rustix::process::getuid().as_raw()).into()),
        Some("/run/dbus".into()),
        Some("/tmp/.X11-unix".into()),
    ];
    let is_tmux = path.starts_with("/tmp")
        && path.iter().nth(2).is_some_and(|name| name.as_encoded_bytes().starts_with(b"tmux-"));
    let on_a_board = boards.iter().any(|board| path.starts_with(real(board)))
        || path.iter().any(|name| name == ".mooting");
    let system = ["/etc", "/usr/bin", "/usr/lib", "/usr/local/lib"];
    let is_run = || {
        in_home(RUN_FROM_HOME)
            || system.iter().any(|system| overlaps(system.as_ref()))
            || search_path().iter().any(|directory| real(directory).starts_with(path))
    };
    let breaks = |why| Some((true, NoApproval, why));
    if writes && places.holds_home(path) {
        breaks("a seat that writes your HOME could run commands as you. Name a narrower path")
    } else if on_a_board {
        breaks("boards and seatbox's policy are never granted. Name a path apart from them")
    } else if ["/tmp", "/var/tmp", "/dev/shm"].iter().any(|shared| path == Path::new(shared)) {
        Some((false, NoApproval, "any program may put a socket or FIFO here during a turn"))
    } else if is_tmux || sockets.iter().flatten().any(|place| real(place).starts_with(path)) {
        breaks("it is a directory of sockets, which can act as you. Name a narrower path")
    } else if writes && is_run() {
        breaks("it is writable, and your own tools run what is in it. Name a narrower path")
    } else if places.holds_home(path) {
        Some((false, NoSecrets, "it shows all of HOME but its dotfiles"))
    } else {
        in_home(SECRETS_IN_HOME).then_some((false, NoSecrets, "it holds keys or tokens"))
    }
}

pub fn host_flag(host: &HostPattern) -> Option<Flag> {
    let text = host.to_string();
    let domain = text.strip_prefix("*.").and_then(|rest| rest.split(':').next());
    let wide =
        domain.is_some_and(|domain| !domain.contains('.') || SHARED_DOMAINS.contains(&domain));
    let local = "whatever listens there, on this host or its network, can be asked to act";
    let verdict = match wide {
        true => Some((false, Promise::Network, "anyone can have a host under this wildcard")),
        false => {
            host.first_endpoint().host.is_private().then_some((false, Promise::NoApproval, local))
        }
    };
    flag(format!("--allow-host {text}"), verdict)
}

pub fn variable_flag(name: &str) -> Option<Flag> {
    let upper = name.to_uppercase();
    let is_secret = crate::names_a_secret(name);
    let (breaks, why) = match upper.contains("REFRESH_TOKEN") {
        true => (true, "no seat ever gets a refresh token. Log in with the CLI"),
        false => {
            (false, "its name says that it is a secret. --secret would keep its value outside")
        }
    };
    let verdict = is_secret.then_some((breaks, Promise::NoSecrets, why));
    flag(format!("--env {name}"), verdict)
}

pub fn grants(grants: &Grants, places: &Places) -> Vec<Flag> {
    let paths =
        [(&grants.read, false), (&grants.write, true)].into_iter().flat_map(|(paths, writes)| {
            let word = if writes { "--write" } else { "--read" };
            paths.iter().flatten().filter_map(move |path| {
                flag(
                    format!("{word} {}", shell_word(path)),
                    path_verdict(&real(&places.expand(path)), writes, places),
                )
            })
        });
    let open = (grants.network == Some(Network::Open)).then_some((
        false,
        Promise::Network,
        "the seat can send what it reads to anyone",
    ));
    let hosts = grants.hosts().filter_map(host_flag);
    let page =
        "a page that the seat serves runs in your browser, which reaches your other local ports";
    let published = grants.publish.iter().flatten();
    let published = published.filter_map(|port| {
        flag(format!("--publish {port}"), Some((false, Promise::NoApproval, page)))
    });
    let variables = grants
        .env
        .iter()
        .flatten()
        .filter_map(|grant| variable_flag(&grant.parts().0.to_string_lossy()));
    paths
        .chain(flag("--network open".into(), open))
        .chain(hosts)
        .chain(published)
        .chain(variables)
        .collect()
}
