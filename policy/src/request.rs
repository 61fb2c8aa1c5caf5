//! Rules for single HTTP requests. A path passes only if every way that a server might read it does.

use crate::{Endpoint, HostPattern};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

const MAX_PATH: usize = 8 << 10;
/// A proxy, a server and its application may each decode a path once.
const MAX_DECODINGS: usize = 3;

/// `METHOD HOST/PATH`. A final `*` matches the rest of a path, and any other a part of one segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct RequestRule {
    /// In upper case, or `*`.
    method: String,
    pub host: HostPattern,
    path: String,
}

/// The path with nothing left to decode, unless it could lead out of its own first segments.
fn decoded(path: &str) -> Option<String> {
    let mut text = Some(path).filter(|it| it.starts_with('/') && it.len() <= MAX_PATH)?.to_owned();
    for _ in 0..=MAX_DECODINGS {
        let next = percent_decode_str(&text).decode_utf8().ok()?.into_owned();
        if next == text {
            let text = text.replace('\\', "/");
            // Some servers drop what follows a `;`, and spaces at a segment's ends.
            let names = text.split('/').filter_map(|segment| segment.split([';', '?', '#']).next());
            let climbs = names
                .map(str::trim)
                .any(|name| !name.is_empty() && name.trim_matches('.').is_empty());
            // `%u002e` is a dot to one server.
            let is_odd = text.contains(char::is_control) || text.to_lowercase().contains("%u");
            return (!climbs && !is_odd).then_some(text);
        }
        text = next;
    }
    None
}

fn fits(pattern: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    let mut wanted = pattern.split('/').peekable();
    while let Some(want) = wanted.next() {
        let Some(segment) = segments.next() else { return false };
        let Some((start, end)) = want.split_once('*') else {
            if segment != want {
                return false;
            }
            continue;
        };
        if end.is_empty() && wanted.peek().is_none() {
            return segment.starts_with(start);
        }
        let middle = segment.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
        if middle.is_none_or(|middle| middle.is_empty() || middle.contains([';', '?', '#'])) {
            return false;
        }
    }
    segments.next().is_none()
}

impl RequestRule {
    /// The same rule for another `host`.
    pub fn at(&self, host: HostPattern) -> Self {
        Self { host, ..self.clone() }
    }

    /// `path` is without its query.
    pub fn matches(&self, method: &str, endpoint: &Endpoint, path: &str) -> bool {
        let fits_decoded = || {
            decoded(&self.path).zip(decoded(path)).is_some_and(|(rule, path)| fits(&rule, &path))
        };
        (["*", method].contains(&&*self.method) || (self.method == "GET" && method == "HEAD"))
            && self.host.matches(endpoint)
            && fits(&self.path, path)
            && fits_decoded()
    }
}

impl FromStr for RequestRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let problem = |what: &str| {
            format!("{text:?} {what}. Write a request like 'GET api.example.com/v1/*'")
        };
        let [method, target] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(problem("is not a method, a space, and a host with a path"));
        };
        if method != "*" && !method.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Err(problem("does not start with one method, or * for any"));
        }
        let bare = ["https://", "http://"].iter().find_map(|scheme| target.strip_prefix(scheme));
        let target = bare.unwrap_or(target);
        let (host, path) = target.split_at(target.find('/').ok_or_else(|| problem("has no path"))?);
        if path.contains(['?', '#']) {
            return Err(problem("has a query, which a rule does not look at"));
        }
        if path.split('/').any(|segment| segment.matches('*').count() > 1) {
            return Err(problem(
                "has two stars in one segment. One at the end matches all the rest",
            ));
        }
        if !path.is_ascii() || decoded(path).is_none() {
            return Err(problem("has a dot segment, or a letter that is not percent-encoded"));
        }
        let host = host.parse().map_err(|error: crate::BadHost| error.to_string())?;
        Ok(Self { method: method.to_ascii_uppercase(), host, path: path.into() })
    }
}

impl fmt::Display for RequestRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}{}", self.method, self.host, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn passes(rule: &str, method: &str, path: &str) -> bool {
        let endpoint = Endpoint::of(&"h.example:443".parse().unwrap()).unwrap();
        rule.parse::<RequestRule>().unwrap().matches(method, &endpoint, path)
    }

    #[test]
    fn a_rule_reads_as_people_write_it() {
        assert!(passes(" get  https://H.example/a/* ", "GET", "/a/b/c"));
        assert!(passes("* *.example/@me*", "PUT", "/@me%2fpackage"));
        assert!(passes("POST h.example/m/*:ask", "POST", "/m/x-1.5:ask"));
        assert!(!passes("POST h.example/m/*:ask", "POST", "/m/x/y:ask"));
        assert!(
            !passes("GET h.example/a", "GET", "/a/") && !passes("GET h.example/a", "PUT", "/a")
        );
        assert!(!passes("GET h.example:8/a", "GET", "/a") && !passes("GET example/*", "GET", "/"));
        for text in [
            "",
            "GET",
            "h.example/a",
            "GET h.example",
            "GET,PUT h/a",
            "GET h/a?b",
            "GET h/**",
            "GET h/../a",
        ] {
            assert!(text.parse::<RequestRule>().is_err(), "{text}");
        }
    }

    /// The segments that a server finds if it takes each of these liberties.
    fn as_a_server_reads(
        path: &str,
        decodings: usize,
        [backslash, parameters, merges, query]: [bool; 4],
    ) -> Vec<String> {
        let mut text = path.to_owned();
        for _ in 0..decodings {
            text = percent_decode_str(&text).decode_utf8_lossy().into();
        }
        text = if backslash { text.replace('\\', "/") } else { text };
        text.truncate(text.find(['?', '#']).filter(|_| query).unwrap_or(text.len()));
        let mut segments = Vec::new();
        for segment in text.split('/').skip(1) {
            match if parameters { segment.split(';').next().unwrap() } else { segment } {
                ".." => drop(segments.pop()),
                "." => {}
                "" if merges => {}
                name => segments.push(name.to_owned()),
            }
        }
        segments
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 20_000, ..Default::default()
        })]

        #[test]
        fn what_passes_stays_within_the_rule_however_a_server_reads_it(
            noise in r"(a|b|/|//|\.|\.\.|%2e|%2E%2e|%252e|%25252e|%2f|%252F|%5c|\\|;|%3b|%3f|%23|%61){0,5}",
            decodings in 0..=MAX_DECODINGS, liberties: [bool; 4],
        ) {
            let reads = |path: &str| as_a_server_reads(path, decodings, liberties);
            for path in [format!("/a/{noise}"), format!("/{noise}")] {
                if passes("GET h.example/a/*", "GET", &path) {
                    prop_assert_eq!(&reads(&path)[0], "a");
                }
            }
            let path = format!("/a/{noise}/b");
            if passes("GET h.example/a/*/b", "GET", &path) {
                prop_assert!(matches!(&reads(&path)[..], [a, _, b] if a == "a" && b == "b"));
            }
        }

        #[test]
        fn an_ordinary_path_beneath_a_rule_passes(rest in r"([a-z][a-z.@:-]{0,5}(%20|%2F|%C3%A9)?/?){0,4}") {
            let path = format!("/a/{rest}");
            prop_assert!(passes("GET h.example/a/*", "GET", &path));
        }
    }
}
