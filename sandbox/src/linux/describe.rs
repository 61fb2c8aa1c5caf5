//! A plan in the kernel's own terms, made by the same functions that enforce it.

use super::filter::{Test, Verdict};
use super::{kernel_files, landlock, root, seccomp};
use crate::{Plan, Source};
use std::io;

fn names(rights: ::landlock::BitFlags<::landlock::AccessFs>) -> String {
    rights.iter().map(|right| format!("{right:?}")).collect::<Vec<_>>().join(",")
}

pub fn describe(plan: &Plan) -> Vec<(String, Vec<String>)> {
    let devices = kernel_files::DEVICES.map(|device| format!("{device:?} bind, read-only"));
    let links = kernel_files::LINKS.map(|(path, target)| format!("{path:?} link to {target:?}"));
    let covered = kernel_files::covered().iter().map(|path| format!("{path:?} covered"));
    let ptys = kernel_files::has_ptys(plan, false).then_some("\"/dev/pts\" devpts");
    let made =
        ["\"/\" tmpfs, sized", "\"/dev/shm\" private directory", "\"/proc\" proc, read-only"];
    let own =
        made.into_iter().chain(ptys).map(String::from).chain(devices).chain(links).chain(covered);
    let mounts = plan.view.values().map(|entry| match &entry.source {
        Source::Host(real) => {
            let attributes: Vec<_> = root::attributes(plan, entry)
                .iter_names()
                .map(|(name, _)| name["MOUNT_ATTR_".len()..].to_lowercase())
                .collect();
            format!("{:?} bind {real:?} {}", entry.path, attributes.join(","))
        }
        Source::Home => format!("{:?} bind {:?}", entry.path, plan.layout.home()),
        Source::Overlay { lower, layer } => {
            format!("{:?} overlay {layer:?} on {lower:?}", entry.path)
        }
        Source::Link(target) => format!("{:?} link to {target:?}", entry.path),
        Source::Text(_) => format!("{:?} private file", entry.path),
        Source::Empty => format!("{:?} private directory", entry.path),
    });
    let pins = plan.pinned.iter().map(|path| format!("{path:?} pinned"));

    let has_mounts = plan.layout.tier.has_mounts();
    let nodes = plan.view.values().filter(|entry| !matches!(entry.source, Source::Link(_)));
    let rules = nodes.map(|entry| {
        match if has_mounts { Some(&*entry.path) } else { plan.real_path(entry) } {
            Some(real)
                if has_mounts
                    || entry.in_place()
                    || entry.path.starts_with(&plan.layout.private)
                    || entry.access == crate::Access::Write =>
            {
                format!("{real:?} {}", names(landlock::rights(plan, entry)))
            }
            _ => format!("{:?} left out of the rule above it", entry.path),
        }
    });
    let fixed = kernel_files::rules(plan, false, "self").into_iter();
    let fixed = fixed.map(|(path, rights)| format!("{path:?} {}", names(rights)));
    let tcp = (!has_mounts).then_some("TCP: no bind and no connection, but by the listener");
    let scopes = tcp.into_iter().chain(["signals and abstract sockets: scoped to the sandbox"]);
    let abi = landlock::abi().map_or("not available here".into(), |abi| format!("ABI {abi}"));

    let verdict = |verdict| match verdict {
        Verdict::Allow => "allow".into(),
        Verdict::Ask => "to the listener".into(),
        Verdict::Refuse(0) => "does nothing".into(),
        Verdict::Refuse(errno) => io::Error::from_raw_os_error(errno).to_string(),
    };
    let test = |Test { word, mask, value }: &Test| match (word / 2, *mask) {
        (3.., u32::MAX) => "the cookie".into(),
        (argument, u32::MAX) => format!("arg{argument} == {value:#x}"),
        (argument, mask) => format!("arg{argument} & {mask:#x} == {value:#x}"),
    };
    let calls = seccomp::rules(plan, [0; 2]).into_iter().map(|rule| {
        let cases = rule.cases.iter().map(|(tests, then)| {
            let mut tests: Vec<_> = tests.iter().map(test).collect();
            tests.dedup();
            format!("{} if {}; ", verdict(*then), tests.join(" and "))
        });
        let name = syscalls::Sysno::new(rule.call as usize)
            .map_or_else(|| rule.call.to_string(), |call| call.name().into());
        format!("{name}: {}{}", String::from_iter(cases), verdict(rule.otherwise))
    });
    let rest = "other ABIs and newer calls: not implemented; all else: allow".to_owned();
    let sections = [
        ("Mounts".into(), own.chain(mounts).chain(pins).collect()),
        (format!("Landlock ({abi})"), scopes.map(Into::into).chain(fixed).chain(rules).collect()),
        ("Syscall filter".into(), calls.chain([rest]).collect()),
    ];
    sections.into_iter().skip(usize::from(!has_mounts)).collect()
}
