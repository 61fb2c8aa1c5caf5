//! Finds the secrets that a person has written into settings and scripts. It is a guess, by the shape of
//! the text, and errs towards leaving out.

use crate::credentials::KINDS;
use crate::names_a_secret;
use std::ops::Range;

/// What a seat finds where a secret was.
pub const LEFT_OUT: &str = "left-out-by-seatbox";
/// How more tokens start, beside those that keep their start in a stand-in.
const MORE_KINDS: [&str; 9] =
    ["sk-", "sk_live_", "xoxb-", "xoxp-", "AKIA", "AIza", "hf_", "lin_api_", "eyJ"];

/// What kind of text it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Text {
    /// Any word that looks random is taken for a secret.
    Setting,
    /// It may name commits and checksums, so a random word counts only in a URL.
    Script,
}

/// Whether `value` is the secret itself, where a secret is expected: it could also say where that is.
pub fn is_literal(value: &str) -> bool {
    let is_a_variable =
        value.contains('_') && value.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let value = value.trim_start_matches("Bearer ");
    !(value.is_empty()
        || value.starts_with(['$', '{', '%', '`'])
        || is_a_variable
        || is_a_path(value)
        || ["true", "false", "0", "1"].contains(&value))
}

/// As [`names_a_secret`], with the words that are run together or cut short.
pub fn expects_a_secret(name: &str) -> bool {
    let lower = name.to_lowercase();
    let endings = ["password", "passphrase", "secret", "token", "pass", "_pwd", "cookie"];
    names_a_secret(name)
        || !lower.ends_with("bypass") && endings.iter().any(|end| lower.ends_with(end))
}

fn is_a_path(word: &str) -> bool {
    let top = word.strip_prefix('/').and_then(|rest| rest.split_once('/'));
    ["~/", "./", "../", "$HOME/"].iter().any(|start| word.starts_with(start))
        || top.is_some_and(|(top, _)| top.len() < 12 && top.chars().all(char::is_alphabetic))
}

fn looks_random(run: &str) -> bool {
    let is_mixed = |part: &str| {
        part.contains(|c: char| c.is_ascii_digit()) && part.contains(char::is_alphabetic)
    };
    let parts = || run.split(['-', '_']);
    parts().any(|part| part.len() >= 20 && is_mixed(part))
        || (run.len() >= 32
            && parts().filter(|part| part.len() >= 4 && is_mixed(part)).count() >= 2)
}

fn is_a_token(run: &str) -> bool {
    let mut rests = KINDS.iter().chain(&MORE_KINDS).filter_map(|kind| run.strip_prefix(kind));
    rests.any(|rest| rest.len() >= 12 && rest.contains(|c: char| !c.is_lowercase() && c != '-'))
}

/// The part of `word` that is secret because of what stands before it.
fn named_parts<'a>(before: &str, word: &'a str, kind: Text) -> Vec<&'a str> {
    const SCHEMES: [&str; 3] = ["bearer", "basic", "token"];
    let is_a_scheme = |word: &str| SCHEMES.iter().any(|scheme| word.eq_ignore_ascii_case(scheme));
    let is_a_value = |name: &str, value: &str| {
        let is_plain = |c: char| c.is_alphanumeric() || "_-+/=.~!@#:".contains(c);
        // `KEY` alone is too common a name, so there the value must have a digit.
        let is_sure = !name.to_lowercase().ends_with("key") || value.contains(char::is_numeric);
        // In a script it could be a name, as in `token=args.token`.
        let is_a_name =
            !value.contains('-') && (value.contains('.') || !value.contains(char::is_numeric));
        let is_code = kind == Text::Script && (value.len() < 12 || is_a_name);
        value.len() >= 6
            && value.chars().all(is_plain)
            && !value.starts_with('-')
            && is_literal(value)
            && !is_a_scheme(value)
            && is_sure
            && !is_code
    };
    let name = before.trim_end_matches([':', '=']);
    let is_announced = (before.starts_with('-') || name != before) && expects_a_secret(name);
    let mut parts = Vec::new();
    if (is_announced || before == "Bearer" || before == "Basic") && is_a_value(name, word) {
        parts.push(word);
    }
    let login = word.split_once(':').filter(|_| before == "-u" || before == "--user");
    parts.extend(login.map(|(_, password)| password).filter(|it| is_literal(it)));
    if let Some((scheme, rest)) = word.split_once("://") {
        let user = rest.split('/').next().and_then(|it| it.rsplit_once('@')).map(|(user, _)| user);
        let secret = user.and_then(|user| {
            user.split_once(':').map(|(_, it)| it).or(scheme.contains("http").then_some(user))
        });
        parts.extend(secret.filter(|it| !it.is_empty() && !it.starts_with(['$', '{'])));
    }
    let pairs = word.split('?').filter_map(|pair| pair.split_once('='));
    let pairs = pairs.filter(|(name, value)| expects_a_secret(name) && is_a_value(name, value));
    parts.extend(pairs.map(|(_, value)| value));
    parts
}

/// Where the secrets in `text` are, in order and apart.
fn find(text: &str, kind: Text) -> Vec<Range<usize>> {
    let (mut parts, mut before, mut is_joined) = (Vec::new(), "", false);
    let words = text.split(|c: char| c.is_whitespace() || "'\";|&(),<>[]".contains(c));
    for word in words.filter(|word| !word.is_empty()) {
        parts.extend(named_parts(
            &format!("{before}{}", if is_joined { ":" } else { "" }),
            word,
            kind,
        ));
        let guesses = word.contains("://")
            || (kind == Text::Setting
                && !word.split('=').any(is_a_path)
                && !word.contains("sha256"));
        let runs = word.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
        parts.extend(runs.filter(|run| is_a_token(run) || (guesses && looks_random(run))));
        // `Authorization: token X` names X as `Authorization: X` would.
        // In JSON, a colon stands apart from the name.
        let only_joins = (word == "token" && before.ends_with(':')) || word == ":";
        is_joined = word == ":";
        before = if only_joins { before } else { word };
    }
    let start_of = |part: &str| part.as_ptr().addr() - text.as_ptr().addr();
    parts.sort_by_key(|part| start_of(part));
    let mut found: Vec<Range<usize>> = Vec::new();
    for range in parts.into_iter().map(|part| start_of(part)..start_of(part) + part.len()) {
        match found.last_mut().filter(|last| last.end >= range.start) {
            Some(last) => last.end = last.end.max(range.end),
            None => found.push(range),
        }
    }
    found
}

pub fn holds_one(text: &str, kind: Text) -> bool {
    !find(text, kind).is_empty()
}

/// `text` with each secret replaced by what `replacement` gives for it.
pub fn replaced(text: &str, kind: Text, mut replacement: impl FnMut(&str) -> String) -> String {
    let (mut safe, mut done) = (String::new(), 0);
    for range in find(text, kind) {
        safe += &text[done..range.start];
        done = range.end;
        safe += &replacement(&text[range]);
    }
    safe + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn ordinary_settings_and_scripts_stay_whole() {
        for text in [
            "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "/nix/store/0c0x8mqf7l2v3kq1rj9d5w6h4b8n2yzs-hook/bin/hook --sort-key name",
            "curl -H \"Authorization: Bearer ${TOKEN}\" https://api.example.com/v1?token=$T",
            "ssh://git@example.com/me/app.git git@example.com:me/app.git",
            "npx -y @modelcontextprotocol/server-github --token-file ~/.token sk-learn-is-a-library",
            "JIRA_KEY=PROJECT; grep -E 'password=[a-z]+' \"$file\"",
        ] {
            assert!(!holds_one(text, Text::Setting), "{text}");
        }
        assert!(!holds_one("login(token=args.token, password=password)", Text::Script));
        let script = "against=4b825dc642cb6eb9a060e54bf8d69288fbee4904";
        assert!(!holds_one(script, Text::Script) && holds_one(script, Text::Setting));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default()
        })]

        #[test]
        fn a_secret_is_left_out_wherever_people_write_one(
            secret in "Z9[a-zA-Z0-9]{22}",
            around in r"[a-zé ;'\x22]{0,6}",
            form in prop::sample::select(vec![
                "postgres://me:{}@db/x", "https://{}@host/", "https://host/hooks/{}", "https://host/?a=1&api_key={}",
                "--api-key {}", "--token={}", "PGPASSWORD='{}' psql", "Authorization: Bearer {}", "ghp_{}",
                "-H 'Authorization: token {}'", "X-Api-Key: {}", "{\"EnrollmentToken\": \"{}\"}", "curl -u me:{} host", "export TOKEN=\"{}\"",
            ]),
        ) {
            let text = format!("{around} {} {around}", form.replace("{}", &secret));
            let safe = replaced(&text, Text::Script, |_| LEFT_OUT.into());
            prop_assert!(!safe.contains(&secret) && safe.starts_with(&around) && safe.ends_with(&around), "{}", safe);
        }

        #[test]
        fn text_that_is_put_back_is_as_it_was(text in r"(token|://|@|:|=|\?|-u| |é|ghp_|[a-z0-9]{7}){0,12}") {
            prop_assert_eq!(replaced(&text, Text::Setting, |it| it.into()), text);
        }
    }
}
