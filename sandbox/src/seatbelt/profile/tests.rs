use super::*;
use crate::{Concealment, Policy, Resolved, Source};
use proptest::collection::vec;
use proptest::prelude::*;

/// One unknown symbol rejects a whole profile. Each of these is in the profiles of Anthropic's
/// sandbox-runtime, nono or Codex.
const OF_PEERS: &str = "version allow deny default with message param literal subpath require-all \
    require-not target same-sandbox global-name sysctl-name sysctl-name-prefix socket-domain AF_INET \
    AF_INET6 AF_UNIX remote ip fcntl-command appleevent-send file-ioctl file-map-executable \
    file-read* file-read-data file-read-metadata file-test-existence file-write* file-write-data \
    file-write-unlink iokit-get-properties lsopen mach-lookup network-bind network-inbound \
    network-outbound process-exec process-fork process-info* signal sysctl-read system-fcntl \
    system-socket self local local-name regex extension pseudo-tty ipc-posix-sem ipc-posix-shm-read* \
    ipc-posix-name-prefix preference-domain user-preference-read user-preference-write";
/// These two are only ever denied, as other published profiles deny them.
const OF_OTHERS: [&str; 2] = ["job-creation", "nvram*"];

#[derive(Debug, PartialEq)]
enum Form {
    Symbol(String),
    Text(String),
    List(Vec<Form>),
}

impl Form {
    fn is(&self, name: &str) -> bool {
        matches!(self, Self::Symbol(symbol) if symbol == name)
    }

    fn parts(&self) -> &[Form] {
        if let Self::List(parts) = self { parts } else { &[] }
    }

    fn all(&self) -> Vec<&Form> {
        [self].into_iter().chain(self.parts().iter().flat_map(Form::all)).collect()
    }

    fn matches(&self, profile: &Profile, path: &Path) -> bool {
        let parameter = |form: &Form| match form.parts() {
            [_, Self::Text(name)] => {
                profile.parameters[name[1..].parse::<usize>().unwrap()].clone()
            }
            _ => {
                if let Self::Text(text) = form {
                    text.into()
                } else {
                    panic!("{form:?}")
                }
            }
        };
        match self.parts() {
            [head, value] if head.is("literal") => path == parameter(value),
            [head, value] if head.is("subpath") => path.starts_with(parameter(value)),
            [head, inner] if head.is("require-not") => !inner.matches(profile, path),
            [head, all @ ..] if head.is("require-all") => {
                all.iter().all(|one| one.matches(profile, path))
            }
            _ => false,
        }
    }
}

/// Panics unless the text is well formed.
fn parse(text: &str) -> Vec<Form> {
    let code = text.lines().filter(|line| !line.starts_with(';')).collect::<Vec<_>>().join(" ");
    let mut open = vec![Vec::new()];
    for word in code.replace('(', " ( ").replace(')', " ) ").split_whitespace() {
        let form = match word {
            "(" => {
                open.push(Vec::new());
                continue;
            }
            ")" => Form::List(open.pop().unwrap()),
            _ if word.starts_with("#\"") => Form::Text(word[2..].strip_suffix('"').unwrap().into()),
            _ if word.starts_with('"') => Form::Text(word[1..].strip_suffix('"').unwrap().into()),
            _ => Form::Symbol(word.into()),
        };
        open.last_mut().unwrap().push(form);
    }
    assert_eq!(open.len(), 1);
    open.remove(0)
}

fn allows(profile: &Profile, operation: &str, path: &Path) -> bool {
    parse(&profile.text).iter().map(Form::parts).any(|rule| {
        rule[0].is("allow")
            && rule.iter().any(|part| part.is(operation))
            && rule.iter().any(|filter| filter.matches(profile, path))
    })
}

fn any_path() -> impl Strategy<Value = PathBuf> {
    let name = prop::sample::select(vec!["a", "b", "é\"", "\n(allow default)", "\\"]);
    vec(name, 1..4).prop_map(|names| Path::new("/Users").join(PathBuf::from_iter(names)))
}

fn any_plan() -> impl Strategy<Value = Plan> {
    let access = prop::sample::select(vec![Access::Read, Access::Run, Access::Write]);
    let exec = prop_oneof![
        Just(Exec::Nothing),
        Just(Exec::Any),
        vec(any_path(), 1..2).prop_map(Exec::Listed)
    ];
    let parts = (
        vec((any_path(), access), 0..5),
        vec(any_path(), 0..3),
        vec(any_path(), 0..2),
        exec,
        any_path(),
    );
    parts.prop_map(|(grants, hidden, frozen, exec, program)| {
        let mut policy =
            Policy { has_gateway: true, ..Policy::new(&crate::seatbelt::layout_of_a_mac(), exec) };
        for (path, access) in grants.into_iter().chain([(program.clone(), Access::Run)]) {
            policy.put(&path, Source::Host(path.clone()), access, "test");
        }
        hidden.into_iter().for_each(|path| policy.hide(path, true, Concealment::Unlisted, "test"));
        let found = |real| (Resolved { real, links: Vec::new(), exists: true }, "test".into());
        (policy.published, policy.preferences) = (vec![3000], vec!["a.b".into(), "\"/".into()]);
        (policy.frozen, policy.program) = (frozen.into_iter().map(found).collect(), program);
        Plan::new(policy).unwrap()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 400, ..Default::default()
    })]

    #[test]
    fn it_is_well_formed_with_known_symbols_and_no_path_in_its_text(plan in any_plan()) {
        let profile = Profile::new(&plan, Some("/dev/ttys001".as_ref()));
        prop_assert!(profile.text.is_ascii());
        prop_assert!(!profile.text.replace(include_str!("../shell.sb"), "").contains(['/', '\\']));
        for rule in parse(&profile.text) {
            for form in rule.all() {
                match form {
                    Form::Symbol(name) if OF_OTHERS.contains(&name.as_str()) => prop_assert!(rule.parts()[0].is("deny")),
                    Form::Symbol(name) => prop_assert!(OF_PEERS.split(' ').any(|known| known == name) || name.parse::<u8>().is_ok(), "{}", name),
                    Form::Text(text) => prop_assert!(text.len() < 100),
                    Form::List(parts) => prop_assert!(matches!(parts.first(), Some(Form::Symbol(_)))),
                }
            }
        }
    }

    #[test]
    fn it_denies_by_default_then_allows_and_then_denies(plan in any_plan()) {
        let rules = parse(&Profile::new(&plan, None).text);
        prop_assert!(rules[1].parts()[0].is("deny") && rules[1].parts()[1].is("default"));
        let is_default = |rule: &&Form| matches!(rule.parts(), [head, _, message] if head.is("deny") && message.parts()[0].is("with"));
        let rest = rules[2..].iter().skip_while(is_default).skip_while(|rule| rule.parts()[0].is("allow"));
        prop_assert!(rest.clone().count() > 0 && rest.into_iter().all(|rule| rule.parts()[0].is("deny")));
    }

    #[test]
    fn it_allows_of_each_path_what_the_plan_does(plan in any_plan(), paths in vec(any_path(), 6)) {
        let profile = Profile::new(&plan, None);
        for path in paths {
            let access = plan.entry_over(&path).filter(|entry| entry.in_place()).map(|entry| entry.access);
            prop_assert_eq!(allows(&profile, "file-read*", &path), access.is_some());
            prop_assert_eq!(allows(&profile, "file-write*", &path), access == Some(Access::Write));
            let starts = access.is_some() && (plan.exec == Exec::Any || plan.may_start(&path));
            prop_assert!(starts || !allows(&profile, "process-exec", &path));
        }
        prop_assert!(allows(&profile, "process-exec", &plan.program));
    }
}
