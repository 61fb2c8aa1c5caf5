//! The parts of a Mac that every program needs. They are real paths, and a rule may name one that
//! is absent, so the list is the same on any host.

use crate::{Access, Exec, Policy, Source};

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
    "/private/etc/group",
    "/private/etc/hosts",
    "/private/etc/passwd",
    "/private/etc/protocols",
    "/private/etc/services",
    "/private/etc/ssl/cert.pem",
    "/private/etc/ssl/openssl.cnf",
    "/private/var/db/timezone",
    "/private/var/select",
    "/usr/share",
];
/// The `git`, `cc` and `python3` in `/usr/bin` only forward to the developer tools.
const PROGRAMS: &[&str] = &[
    "/Applications/Xcode.app",
    "/Library/Developer/CommandLineTools",
    "/Library/Frameworks",
    "/Library/Java",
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
    // zsh puts here-documents in `/tmp`, whatever TMPDIR says.
    policy.set_env("TMPPREFIX", policy.ground.private.join("tmp/zsh"));
}
