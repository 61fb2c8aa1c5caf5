//! Reads what a CLI printed. All of it is the seat's word, and none of it is trusted.

use crate::Profile;
use crate::activity::{Lines, MAX_LINE};
use crate::profile::{Figure, Output, Selector};
use policy::check_word;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub answer: Option<String>,
    pub session: Option<String>,
    /// Set if the CLI's last word was that the turn failed, whatever its exit status.
    pub error: Option<String>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_microdollars: Option<u64>,
}

impl Selector {
    fn pick_at<'a>(&self, pointer: &str, document: &'a Value) -> Option<&'a Value> {
        let holds =
            self.when.iter().all(|(pointer, value)| document.pointer(pointer) == Some(value));
        document.pointer(pointer).filter(|value| holds && !value.is_null())
    }

    fn pick<'a>(&self, document: &'a Value) -> Option<&'a Value> {
        self.pick_at(&self.at, document)
    }

    fn numbers(&self, document: &Value) -> Vec<f64> {
        let Some((outer, inner)) = self.at.split_once("/*") else {
            return Vec::from_iter(self.pick(document).and_then(Value::as_f64));
        };
        let members =
            self.pick_at(outer, document).and_then(Value::as_object).into_iter().flatten();
        members.filter_map(|(_, member)| member.pointer(inner)?.as_f64()).collect()
    }
}

/// The text of a string, or of a list of blocks that each have a `text`.
fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => {
            blocks.iter().filter_map(|block| block["text"].as_str().or(block.as_str())).collect()
        }
        other => other.to_string(),
    }
}

/// Reads a CLI's output as it comes, in constant memory.
pub struct ReplyReader<'a> {
    profile: &'a Profile,
    reply: Reply,
    lines: Lines,
    /// The start of the output, for a CLI that prints plain text, or one document on many lines.
    start: Vec<u8>,
}

impl<'a> ReplyReader<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, reply: Reply::default(), lines: Lines::default(), start: Vec::new() }
    }

    /// Calls `each` with every line that has ended, and with its JSON if it is that.
    pub fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8], Option<&Value>)) {
        self.start.extend(&bytes[..bytes.len().min(MAX_LINE - self.start.len())]);
        let Self { profile, reply, lines, .. } = self;
        lines.feed(bytes, |line| {
            let document = line
                .trim_ascii_start()
                .starts_with(b"{")
                .then(|| serde_json::from_slice(line).ok())
                .flatten();
            document.iter().for_each(|document| reply.add(&profile.output, document));
            each(line, document.as_ref());
        });
    }

    /// `file` is the one that the profile counts as part of the output. Feed it a last newline first.
    pub fn finish(self, file: &[u8]) -> Reply {
        let (Self { profile, mut reply, start, .. }, parse) =
            (self, |bytes| serde_json::from_slice(bytes).ok());
        let whole: Option<Value> = parse(&start).filter(|_| start.len() < MAX_LINE);
        reply = if whole.is_some() { Reply::default() } else { reply };
        whole
            .into_iter()
            .chain(parse(file))
            .for_each(|document| reply.add(&profile.output, &document));
        if profile.output.answer.is_empty() {
            reply.answer = Some(String::from_utf8_lossy(&start).trim_end().into())
                .filter(|text: &String| !text.is_empty());
        }
        reply.answer.take_if(|answer| answer.trim().is_empty() && profile.output.must_answer);
        reply
    }
}

impl Reply {
    pub fn read(profile: &Profile, printed: &[u8], file: &[u8]) -> Self {
        let mut reader = ReplyReader::new(profile);
        [printed, b"\n"].iter().for_each(|bytes| reader.feed(bytes, |_, _| {}));
        reader.finish(file)
    }

    fn add(&mut self, output: &Output, document: &Value) {
        let text = |selectors: &[Selector]| {
            selectors.iter().find_map(|one| {
                Some((
                    one.pick(document)
                        .map(|found| if one.reset { String::new() } else { text_of(found) })?,
                    one.append,
                ))
            })
        };
        if let Some((piece, append)) = text(&output.answer) {
            self.answer = Some(self.answer.take().filter(|_| append).unwrap_or_default() + &piece);
            self.answer.iter_mut().for_each(|it| it.truncate(it.floor_char_boundary(MAX_LINE)));
            // A CLI that answers after an error has retried and got through.
            self.error = None;
        }
        self.error = text(&output.error).map(|(error, _)| error).or(self.error.take());
        let session =
            text(&output.session).map(|(id, _)| id).filter(|id| check_word("", id).is_ok());
        self.session = session.or(self.session.take());
        for (total, selectors, scale) in [
            (&mut self.input_tokens, &output.input_tokens, 1.0),
            (&mut self.output_tokens, &output.output_tokens, 1.0),
            (&mut self.cost_microdollars, &output.cost, 1e6),
        ] {
            for number in selectors.iter().flat_map(|one| one.numbers(document)) {
                *total = Some(total.unwrap_or(0).saturating_add((number * scale).round() as u64));
            }
        }
    }

    /// This turn's own figures, where the CLI counts the `earlier` part of the session too.
    pub fn less(mut self, earlier: &Self, profile: &Profile) -> Self {
        for (figure, total, before) in [
            (Figure::Tokens, &mut self.input_tokens, earlier.input_tokens),
            (Figure::Tokens, &mut self.output_tokens, earlier.output_tokens),
            (Figure::Cost, &mut self.cost_microdollars, earlier.cost_microdollars),
        ] {
            if profile.output.cumulative.contains(&figure) {
                *total = total.and_then(|total| total.checked_sub(before.unwrap_or(0)));
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn claude() -> Profile {
        Profile::parse("claude", "", include_str!("../profiles/claude.toml")).unwrap()
    }

    #[test]
    fn a_figure_that_was_not_reported_is_unknown_and_an_error_is_seen() {
        let printed =
            br#"{"type":"result","is_error":true,"result":"over quota","session_id":"--evil"}"#;
        let reply = Reply::read(&claude(), printed, b"");
        assert_eq!(reply.error.as_deref(), Some("over quota"));
        assert_eq!(
            (reply.session, reply.input_tokens, reply.cost_microdollars),
            (None, None, None)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default()
        })]

        #[test]
        fn noise_around_the_result_changes_nothing(noise in prop::collection::vec(any::<u8>(), 0..200), answer in ".*", cost in any::<f32>()) {
            let result = serde_json::json!({"type": "result", "result": answer, "total_cost_usd": cost}).to_string();
            let printed = [&noise, &b"\n"[..], result.as_bytes(), b"\r\n", &noise].concat();
            prop_assert_eq!(Reply::read(&claude(), &printed, b"").answer, Some(answer));
        }
    }
}
