//! Compiles syscall rules into one classic BPF program.
//!
//! One program with a binary search installs several times faster than a stack of linear ones.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, sock_filter};

#[cfg(target_arch = "x86_64")]
const ARCH: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const ARCH: u32 = 0xC000_00B7;

/// The first number past the calls that the rules were written for (`file_setattr` is 469).
/// Later calls, and x32's, look unimplemented.
const FIRST_UNKNOWN: u32 = 470;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// With 0, the call seems to succeed and does nothing.
    Refuse(i32),
    /// Hands the call to the listener.
    Ask,
}

/// Holds when 32 bits of an argument, under a mask, have a value.
#[derive(Clone, Copy, Debug)]
pub struct Test {
    /// Index into the arguments as little-endian 32-bit words.
    pub word: u32,
    pub mask: u32,
    pub value: u32,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub call: u32,
    /// The first case whose tests all hold decides.
    pub cases: Vec<(Vec<Test>, Verdict)>,
    pub otherwise: Verdict,
}

pub fn rule(
    call: libc::c_long,
    cases: impl Into<Vec<(Vec<Test>, Verdict)>>,
    otherwise: Verdict,
) -> Rule {
    Rule { call: call as u32, cases: cases.into(), otherwise }
}

/// Tests the low half of an argument, which is all that the kernel reads of these.
pub fn bits(argument: u32, mask: i32, value: i32) -> Test {
    Test { word: 2 * argument, mask: mask as u32, value: value as u32 }
}

pub fn is(argument: u32, value: i32) -> Test {
    bits(argument, -1, value)
}

/// `otherwise` is for the calls that no rule names.
pub fn compile(mut rules: Vec<Rule>, otherwise: Verdict) -> Vec<sock_filter> {
    rules.sort_by_key(|rule| rule.call);
    let unimplemented = finish(Verdict::Refuse(libc::ENOSYS));
    let mut program = vec![
        load(4),
        jump(BPF_JEQ, ARCH, 1, 0),
        unimplemented,
        load(0),
        jump(BPF_JGE, FIRST_UNKNOWN, 0, 1),
        unimplemented,
    ];
    program.extend(search(&rules, otherwise));
    program
}

fn search(rules: &[Rule], otherwise: Verdict) -> Vec<sock_filter> {
    if rules.len() > 6 {
        let (below, above) = rules.split_at(rules.len() / 2);
        let below = search(below, otherwise);
        // A conditional jump spans at most 255 instructions, and a plain one any number.
        let fork =
            vec![jump(BPF_JGE, above[0].call, 0, 1), instruction(BPF_JMP, below.len() as u32)];
        return [fork, below, search(above, otherwise)].concat();
    }
    let mut code = Vec::new();
    for rule in rules {
        let mut body: Vec<_> =
            rule.cases.iter().flat_map(|(tests, then)| case(tests, *then)).collect();
        body.push(finish(rule.otherwise));
        code.push(jump(BPF_JEQ, rule.call, 0, body.len()));
        code.extend(body);
    }
    code.push(finish(otherwise));
    code
}

fn case(tests: &[Test], then: Verdict) -> Vec<sock_filter> {
    tests.iter().rev().fold(vec![finish(then)], |rest, test| {
        let mut code = vec![load(16 + 4 * test.word)];
        if test.mask != u32::MAX {
            code.push(instruction(BPF_ALU | BPF_AND, test.mask));
        }
        code.push(jump(BPF_JEQ, test.value, 0, rest.len()));
        [code, rest].concat()
    })
}

fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Loads a word of `struct seccomp_data`: the number, the architecture, then arguments from 16.
fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_ABS, offset)
}

fn jump(comparison: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    let span = |length| u8::try_from(length).expect("one rule is short enough for short jumps");
    sock_filter { jt: span(if_true), jf: span(if_false), ..instruction(BPF_JMP | comparison, k) }
}

fn finish(verdict: Verdict) -> sock_filter {
    instruction(
        BPF_RET,
        match verdict {
            Verdict::Allow => libc::SECCOMP_RET_ALLOW,
            Verdict::Ask => libc::SECCOMP_RET_USER_NOTIF,
            Verdict::Refuse(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        },
    )
}

/// What `rules` say of a call, if one names it.
#[cfg(test)]
pub fn verdict_of(rules: &[Rule], call: u32, words: &[u32]) -> Option<Verdict> {
    let holds = |test: &Test| words[test.word as usize] & test.mask == test.value;
    let rule = rules.iter().find(|rule| rule.call == call)?;
    let case = rule.cases.iter().find(|(tests, _)| tests.iter().all(holds));
    Some(case.map_or(rule.otherwise, |(_, then)| *then))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    fn interpret(program: &[sock_filter], arch: u32, call: u32, words: &[u32]) -> u32 {
        let data = [&[call, arch, 0, 0], words].concat();
        let (mut at, mut accumulator) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[at];
            let skip = |taken| usize::from(if taken { jt } else { jf });
            match u32::from(code) {
                BPF_RET => return k,
                BPF_JMP => at += k as usize,
                code if code == BPF_LD | BPF_ABS => accumulator = data[k as usize / 4],
                code if code == BPF_ALU | BPF_AND => accumulator &= k,
                code if code == BPF_JMP | BPF_JEQ => at += skip(accumulator == k),
                code if code == BPF_JMP | BPF_JGE => at += skip(accumulator >= k),
                code => panic!("unknown instruction {code}"),
            }
            at += 1;
        }
    }

    fn any_rules() -> impl Strategy<Value = Vec<Rule>> {
        let verdict = || {
            prop_oneof![Just(Verdict::Allow), Just(Verdict::Ask), (0..9).prop_map(Verdict::Refuse)]
        };
        let test = (0..12u32, prop_oneof![Just(u32::MAX), 1..4u32], 0..3u32)
            .prop_map(|(word, mask, value)| Test { word, mask, value });
        let body = (vec((vec(test, 1..3), verdict()), 0..3), verdict());
        btree_map(0..40u32, body, 0..25).prop_map(|rules| {
            let rule = |(call, (cases, otherwise))| Rule { call, cases, otherwise };
            rules.into_iter().rev().map(rule).collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 1000, ..Default::default()
        })]

        #[test]
        fn the_program_decides_as_its_rules_do(
            rules in any_rules(), call in 0..40u32, words in vec(0..4u32, 12),
        ) {
            let expected = verdict_of(&rules, call, &words).unwrap_or(Verdict::Ask);
            let program = compile(rules, Verdict::Ask);
            prop_assert_eq!(interpret(&program, ARCH, call, &words), finish(expected).k);

            let unimplemented = finish(Verdict::Refuse(libc::ENOSYS)).k;
            let (i386, x32) = (0x4000_0003, 0x4000_0000);
            prop_assert_eq!(interpret(&program, i386, call, &words), unimplemented);
            prop_assert_eq!(interpret(&program, ARCH, call | x32, &words), unimplemented);
        }
    }
}
