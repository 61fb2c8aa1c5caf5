//! The parts of a Mac that every program needs. They are real paths, and a rule may name one that
//! is absent, so the lists are the same on any host.

use crate::{Access, CA_VARIABLES, Exec, Policy, Source};
use std::path::Path;

/// Never `/System/Volumes` as a whole, which holds the person's data.
const LIBRARIES: &[&str] = &[
    "/Library/Apple",
    "/System/Cryptexes",
    "/System/Library",
    "/System/Volumes/Preboot/Cryptexes",
    "/opt/homebrew/Cellar",
    "/opt/homebrew/lib",
    "/private/var/db/dyld",
    "/usr/lib",
    "/usr/local/Cellar",
    "/usr/local/lib",
];
/// Named one by one, because `/etc` as a whole holds keys.
const DATA: &[&str] = &[
    "/opt/homebrew/etc/ca-certificates/cert.pem",
    "/private/etc/apache2/mime.types",
    "/private/etc/group",
    "/private/etc/hosts",
    "/private/etc/passwd",
    "/private/etc/protocols",
    "/private/etc/services",
    "/private/etc/ssl/cert.pem",
    "/private/etc/ssl/openssl.cnf",
    "/private/var/db/timezone",
    "/private/var/select",
    "/usr/local/etc/ca-certificates/cert.pem",
    "/usr/share",
];
/// The `git`, `cc` and `python3` in `/usr/bin` only forward to the developer tools.
const PROGRAMS: &[&str] = &[
    "/Applications/Xcode.app",
    "/Library/Developer/CommandLineTools",
    "/Library/Developer/PrivateFrameworks",
    "/Library/Frameworks",
    "/Library/Java",
    "/Library/Preferences/com.apple.dt.Xcode.plist",
    "/bin",
    "/sbin",
    "/usr/bin",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/local/include",
    "/usr/local/share",
    "/usr/sbin",
];

pub fn show_system(policy: &mut Policy) {
    let programs = if policy.exec == Exec::Any { PROGRAMS } else { &[] };
    for (paths, access) in [(LIBRARIES, Access::Run), (DATA, Access::Read), (programs, Access::Run)]
    {
        paths.iter().for_each(|path| policy.put(path, Source::Host(path.into()), access, "system"));
    }
    // The chosen Xcode may have any name.
    let chosen = Path::new("/var/db/xcode_select_link").canonicalize().unwrap_or_default();
    let xcode = chosen.ancestors().find(|above| above.extension() == Some("app".as_ref()));
    if let Some(xcode) = xcode.filter(|_| policy.exec == Exec::Any) {
        policy.put(xcode, Source::Host(xcode.into()), Access::Run, "system");
    }
    // Homebrew's node stops at settings that it can see and not read.
    policy.set_env("OPENSSL_CONF", "/dev/null");
    // The system's own check is out of reach: it would fetch the URLs in a seat's certificate.
    CA_VARIABLES.iter().for_each(|name| policy.set_env(name, "/private/etc/ssl/cert.pem"));
    policy.set_env("PIP_USE_DEPRECATED", "legacy-certs");
    // xcrun keeps its cache in the person's temporary directory.
    policy.set_env("xcrun_db", policy.layout.private.join("tmp/xcrun_db"));
    // zsh puts here-documents in `/tmp`, whatever TMPDIR says.
    policy.set_env("TMPPREFIX", policy.layout.private.join("tmp/zsh"));
}
