//! What a person can do about a tier that this host refuses.

use crate::{Obstacle, Tier};
use std::fs;
use std::path::Path;

const CONTAINER: &str = "docker run --security-opt seccomp=unconfined --security-opt \
    apparmor=unconfined --security-opt systempaths=unconfined ...";

pub(super) fn is_set(name: &str, value: &str) -> bool {
    let file = format!("/proc/sys/{}", name.replace('.', "/"));
    fs::read_to_string(file).is_ok_and(|text| text.trim() == value)
}

/// The sysctl that forbids a namespace, with a value that allows it.
pub(super) fn switched_off() -> Option<String> {
    let counts =
        ["user", "mnt", "pid", "net"].map(|kind| (format!("user.max_{kind}_namespaces"), 15000));
    let mut switches = counts.into_iter().chain([("kernel.unprivileged_userns_clone".into(), 1)]);
    switches.find(|(name, _)| is_set(name, "0")).map(|(name, value)| format!("{name}={value}"))
}

/// Lets `program`, and no other, use user namespaces where AppArmor restricts them.
pub fn apparmor_profile(program: &Path) -> String {
    // AppArmor reads a pattern here, and takes any byte in octal.
    let spell = |byte: &u8| match *byte {
        byte if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) => char::from(byte).into(),
        byte => format!("\\{byte:03o}"),
    };
    let path: String = program.as_os_str().as_encoded_bytes().iter().map(spell).collect();
    format!("abi <abi/4.0>,\nprofile seatbox \"{path}\" flags=(unconfined) {{\n  userns,\n}}")
}

/// The one command that would let seatbox use namespaces here, if there is one.
pub fn step_to_namespaces() -> Option<String> {
    let by_apparmor = || {
        is_set("kernel.apparmor_restrict_unprivileged_userns", "1").then(|| {
            "seatbox apparmor | sudo tee /etc/apparmor.d/seatbox && \
             sudo apparmor_parser -r /etc/apparmor.d/seatbox"
                .into()
        })
    };
    // In a container, that would have to be done outside.
    let is_contained =
        ["/.dockerenv", "/run/.containerenv"].iter().any(|it| fs::exists(it).is_ok_and(|is| is));
    let by_sysctl = switched_off().map(|setting| format!("sudo sysctl -w {setting}"));
    by_sysctl.or_else(by_apparmor).filter(|_| !is_contained)
}

/// Indented lines that mend `tier`, which met `obstacle`.
pub fn remedy(tier: Tier, obstacle: Obstacle) -> String {
    let filtered =
        fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("Seccomp:\t2"));
    let text = match (tier, switched_off()) {
        (Tier::Seatbelt, _) => "It is for macOS. Use --tier auto".into(),
        (Tier::Landlock, _) if obstacle == Obstacle::Ptrace => {
            "To mend it:\n  sudo sysctl -w kernel.yama.ptrace_scope=1".into()
        }
        (Tier::Landlock, _) => {
            "It needs Linux 6.12 or later, with landlock in the boot option lsm= and allowed by \
             any container's seccomp filter."
                .into()
        }
        (_, Some(setting)) => {
            format!("A sysctl forbids them. To mend it:\n  sudo sysctl -w {setting}")
        }
        _ if obstacle == Obstacle::Proc => format!(
            "This container masks parts of /proc. Start it so, or in Kubernetes set \
             procMount: Unmasked and hostUsers: false:\n  {CONTAINER}"
        ),
        _ if filtered && obstacle == Obstacle::Namespaces => format!(
            "A seccomp filter refuses them, as a container's does. Start it so, or in Kubernetes \
             set seccompProfile to Unconfined:\n  {CONTAINER}"
        ),
        _ if is_set("kernel.apparmor_restrict_unprivileged_userns", "1") => format!(
            "AppArmor restricts user namespaces here. To allow them to seatbox alone:\n  \
             seatbox apparmor | sudo tee /etc/apparmor.d/seatbox\n  \
             sudo apparmor_parser -r /etc/apparmor.d/seatbox\nThat installs this profile:\n  {}",
            apparmor_profile(&crate::own_program().unwrap_or_default()).replace('\n', "\n  ")
        ),
        _ => format!(
            "It needs Linux 5.12 or later with unprivileged user namespaces. In a container:\n  \
             {CONTAINER}"
        ),
    };
    format!("  {}", text.replace('\n', "\n  "))
}
