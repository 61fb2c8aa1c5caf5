//! Reads what a CLI printed. All of it is the seat's word, and none of it is trusted.

use crate::Profile;
use crate::profile::{Figure, Selector};
use policy::check_word;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Parsing takes many times a document's size in memory, so a longer one is passed over.
const MAX_DOCUMENT: usize = 8 << 20;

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

impl Reply {
    pub fn read(profile: &Profile, printed: &[u8], file: &[u8]) -> Self {
        let output = &profile.output;
        let mut reply = Self::default();
        let parse = |bytes: &[u8]| {
            serde_json::from_slice::<Value>(Some(bytes).filter(|b| b.len() <= MAX_DOCUMENT)?).ok()
        };
        let whole = parse(printed);
        let lines =
            printed.split(|byte| *byte == b'\n').filter(|_| whole.is_none()).filter_map(parse);
        for document in lines.chain(whole.clone()).chain(parse(file)) {
            let text = |selectors: &[Selector]| {
                selectors.iter().find_map(|one| {
                    Some((
                        one.pick(&document)
                            .map(|found| if one.reset { String::new() } else { text_of(found) })?,
                        one.append,
                    ))
                })
            };
            if let Some((piece, append)) = text(&output.answer) {
                reply.answer =
                    Some(reply.answer.take().filter(|_| append).unwrap_or_default() + &piece);
                // A CLI that answers after an error has retried and got through.
                reply.error = None;
            }
            reply.error = text(&output.error).map(|(error, _)| error).or(reply.error);
            let session =
                text(&output.session).map(|(id, _)| id).filter(|id| check_word("", id).is_ok());
            reply.session = session.or(reply.session);
            for (total, selectors, scale) in [
                (&mut reply.input_tokens, &output.input_tokens, 1.0),
                (&mut reply.output_tokens, &output.output_tokens, 1.0),
                (&mut reply.cost_microdollars, &output.cost, 1e6),
            ] {
                for number in selectors.iter().flat_map(|one| one.numbers(&document)) {
                    *total =
                        Some(total.unwrap_or(0).saturating_add((number * scale).round() as u64));
                }
            }
        }
        if output.answer.is_empty() {
            reply.answer = Some(String::from_utf8_lossy(printed).trim_end().into())
                .filter(|text: &String| !text.is_empty());
        }
        reply.answer.take_if(|answer| answer.trim().is_empty() && profile.output.must_answer);
        reply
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
