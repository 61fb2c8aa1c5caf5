//! A plan in the kernel's own terms, made by the same functions that enforce it.

use super::filter::{Test, Verdict};
use super::{landlock, root, seccomp};
use crate::{Plan, Source};
use std::io;

pub fn describe(plan: &Plan) -> Vec<(String, Vec<String>)> {
    let own = [
        "/ tmpfs, sized".to_owned(),
        format!("/dev/{{{}}} bind, read-only", root::DEVICES.join(",")),
        "/dev/pts devpts, for an execute seat or a terminal".into(),
        "/proc proc, read-only, hidepid=ptraceable".into(),
    ];
    let mounts = plan.view.values().map(|entry| match &entry.source {
        Source::Host(real) => {
            let attributes: Vec<_> = root::attributes(plan, entry)
                .iter_names()
                .map(|(name, _)| name["MOUNT_ATTR_".len()..].to_lowercase())
                .collect();
            format!("{:?} bind {real:?} {}", entry.path, attributes.join(","))
        }
        Source::Link(target) => format!("{:?} link to {target:?}", entry.path),
        Source::Text(_) => format!("{:?} private file", entry.path),
        Source::Empty => format!("{:?} private directory", entry.path),
    });
    let pins = plan.pinned.iter().map(|path| format!("{path:?} pinned"));

    let has_mounts = plan.ground.tier.has_mounts();
    let nodes = plan.view.values().filter(|entry| !matches!(entry.source, Source::Link(_)));
    let rules = nodes.map(|entry| {
        let rights: Vec<_> =
            landlock::rights(plan, entry).iter().map(|right| format!("{right:?}")).collect();
        match if has_mounts { Some(&*entry.path) } else { plan.real_path(entry) } {
            Some(real)
                if has_mounts
                    || entry.in_place()
                    || entry.path.starts_with(&plan.ground.private)
                    || entry.access == crate::Access::Write =>
            {
                format!("{real:?} {}", rights.join(","))
            }
            _ => format!("{:?} left out of the rule above it", entry.path),
        }
    });
    let fixed = [
        if has_mounts {
            "/ ReadDir"
        } else {
            "TCP: no bind and no connection, but by the listener"
        },
        if has_mounts || plan.exec == crate::Exec::Any {
            "/proc ReadFile,ReadDir"
        } else {
            "/proc/self ReadFile,ReadDir"
        },
        "/dev ReadFile,WriteFile,IoctlDev",
        "signals and abstract sockets: scoped to the sandbox",
    ];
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
        ("Mounts".into(), own.into_iter().chain(mounts).chain(pins).collect()),
        (format!("Landlock ({abi})"), fixed.map(Into::into).into_iter().chain(rules).collect()),
        ("Syscall filter".into(), calls.chain([rest]).collect()),
    ];
    sections.into_iter().skip(usize::from(!has_mounts)).collect()
}
