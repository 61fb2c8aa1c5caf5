//! The parts of a Linux host that every program needs, none of which holds a secret.

use crate::{Access, Concealment, Exec, Policy, Source};
use rustix::process::{getegid, geteuid};
use std::path::Path;

const LIBRARIES: &[&str] = &["/lib", "/lib64", "/nix/store"];
/// `/usr` without the directories that hold programs.
const USR_DATA: &[&str] =
    &["/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share", "/usr/local/share"];
const PROGRAMS: &[&str] = &["/usr", "/bin", "/sbin", "/lib32", "/etc/alternatives"];

/// Named one by one, because `/etc` as a whole holds `shadow`, keys and tokens.
const ETC: &[&str] = &[
    "ld.so.cache",
    "localtime",
    "os-release",
    "ssl/certs",
    "ssl/ca-bundle.pem",
    "ssl/cert.pem",
    "ssl/openssl.cnf",
    "pki/tls/certs",
    "pki/tls/cert.pem",
    "pki/ca-trust",
    "ca-certificates/extracted",
    "crypto-policies",
];
/// These are in directories of [`ETC`], but may be links that lead out of them, as on NixOS.
const BUNDLES: [&str; 3] =
    ["ssl/certs/ca-certificates.crt", "ssl/certs/ca-bundle.crt", "pki/tls/certs/ca-bundle.crt"];
const ETC_FOR_WORK: &[&str] = &[
    "fonts",
    "mime.types",
    "protocols",
    "services",
    "terminfo",
    "maven/m2.conf",
    "maven/logging",
    "maven/toolchains.xml",
];

/// Without mounts these are seen, and so must be readable.
const UNREPLACED: &[&str] = &["passwd", "group", "hosts", "nsswitch.conf"];

/// Whether Maven's settings name a server, a proxy or a URL with a user, outside their comments.
fn has_a_login(settings: &str) -> bool {
    let mut parts = settings.split("-->").filter_map(|part| part.split("<!--").next());
    parts.any(|part| {
        ["<server>", "<proxy>", "<properties>", "@"].iter().any(|sign| part.contains(sign))
    })
}

pub fn show_system(policy: &mut Policy, user: &str) {
    let everyday = policy.exec == Exec::Any;
    for path in [LIBRARIES, if everyday { PROGRAMS } else { USR_DATA }].concat() {
        policy.show_if_present(path, Access::Run, "system");
    }
    let etc = Path::new("/etc");
    for name in [ETC, if everyday { ETC_FOR_WORK } else { &[] }].concat() {
        policy.show_if_present(etc.join(name), Access::Read, "system");
    }
    for link in BUNDLES.map(|name| etc.join(name)).into_iter().filter(|it| it.is_symlink()) {
        policy.show_if_present(link, Access::Read, "system");
    }
    if everyday {
        // Debian keeps part of each Java runtime in `/etc`.
        for runtime in Path::new("/usr/lib/jvm").read_dir().into_iter().flatten().flatten() {
            let name = runtime.file_name().to_string_lossy().into_owned();
            if let Some((name, _architecture)) = name.rsplit_once('-') {
                policy.show_if_present(etc.join(name), Access::Read, "system");
            }
        }
        // Maven stops at settings that it can see and not read.
        let maven = etc.join("maven/settings.xml");
        if std::fs::read_to_string(&maven).is_ok_and(|text| !has_a_login(&text)) {
            policy.show_if_present(maven, Access::Read, "system");
        }
        for settings in ["/usr/etc", "/usr/local/etc"].map(Path::new) {
            if settings.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                policy.hide(settings.into(), true, Concealment::Unlisted, "host-wide settings");
            }
        }
    }
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    if everyday && uid == 0 {
        // Root's tar gives files their archived owners, and the sandbox has only one user.
        policy.set_env("TAR_OPTIONS", "--no-same-owner");
    }
    if !policy.layout.tier.has_mounts() {
        let show = |name| policy.show_if_present(etc.join(name), Access::Read, "system");
        return UNREPLACED.iter().for_each(show);
    }
    show_user(policy, user);
    for (name, text) in [
        (
            "group",
            with_usual_ids(format!("{user}:x:{gid}:\n"), gid, ["root:x:0:", "nogroup:x:65534:"]),
        ),
        ("hosts", "127.0.0.1 localhost seat\n::1 localhost\n".into()),
        ("resolv.conf", format!("nameserver {}\n", crate::RESOLVER.ip())),
        ("nsswitch.conf", "hosts: files dns\n".into()),
    ] {
        policy.put(etc.join(name), Source::Text(text.into()), Access::Read, "generated");
    }
    if everyday {
        // The host's own would identify it.
        for (name, text) in
            [("hostname", "seat\n"), ("machine-id", "5ea7b0c55ea7b0c55ea7b0c55ea7b0c5\n")]
        {
            policy.put(etc.join(name), Source::Text(text.into()), Access::Read, "generated");
        }
        policy.put(
            "/etc/mtab",
            Source::Link("../proc/self/mounts".into()),
            Access::Read,
            "generated",
        );
    }
}

/// `line`, which is for `id`, and the lines for id 0 and for the id that all other owners appear as.
fn with_usual_ids(line: String, id: u32, usual: [&str; 2]) -> String {
    let others = usual.into_iter().zip([0, 65534]).filter(|(_, other)| *other != id);
    others.fold(line, |text, (line, _)| text + line + "\n")
}

/// Lists the user of a sandbox with mounts, with the policy's HOME as that is now.
pub fn show_user(policy: &mut Policy, user: &str) {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let home = policy.home.clone().unwrap_or_else(|| policy.layout.home());
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let line = format!("{user}:x:{uid}:{gid}::{}:{shell}\n", home.display());
    let usual = ["root:x:0:0::/root:/bin/sh", "nobody:x:65534:65534::/nonexistent:/bin/false"];
    let text = with_usual_ids(line, uid, usual);
    policy.put("/etc/passwd", Source::Text(text.into()), Access::Read, "generated");
}
