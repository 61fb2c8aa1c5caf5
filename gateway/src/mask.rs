//! Keeps secrets out of replies. A mask has the secret's length, so a reply's framing holds.

use crate::reply::{Body, Failure};
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap, HeaderValue};
use policy::{Endpoint, text};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

#[derive(Default)]
pub struct Mask {
    secrets: Vec<String>,
    /// The end of what has come so far, if a secret could start so.
    held: Vec<u8>,
}

impl Mask {
    pub fn add(&mut self, secret: &str) {
        self.secrets.extend((secret.len() >= text::SHORTEST_SECRET).then(|| secret.into()));
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// A secret cannot be found in a compressed reply.
    pub fn ask_for_plain_text(&self, request: &mut HeaderMap) {
        if !self.is_empty() {
            request.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
    }

    fn cover(&self, bytes: &mut [u8]) {
        self.secrets.iter().for_each(|secret| text::redact(secret, bytes));
    }

    /// What can be passed on, once `more` has come.
    fn pass(&mut self, more: &[u8]) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend(more);
        self.cover(&mut bytes);
        let start_of = |secret: &String| {
            let near = bytes.len().saturating_sub(secret.len() - 1);
            (near..bytes.len()).find(|at| secret.as_bytes().starts_with(&bytes[*at..]))
        };
        let start = self.secrets.iter().filter_map(start_of).min().unwrap_or(bytes.len());
        self.held = bytes.split_off(start);
        bytes
    }

    pub fn apply(
        self,
        from: &Endpoint,
        response: Response<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let (mut head, body) = response.into_parts();
        if self.is_empty() {
            return Ok(Response::from_parts(head, body.boxed()));
        }
        if head.headers.get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
            let why = "it compressed a reply unasked, and a secret in that could not be masked";
            return Err(Failure::Unreachable(from.clone(), std::io::Error::other(why)));
        }
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        for value in head.headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            self.cover(&mut bytes);
            *value = HeaderValue::from_bytes(&bytes).expect("a mask is plain ASCII");
        }
        Ok(Response::from_parts(head, Masked { body, mask: Some(self) }.boxed()))
    }
}

struct Masked {
    body: Incoming,
    /// Gone once the body has ended.
    mask: Option<Mask>,
}

impl hyper::body::Body for Masked {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Self { body, mask } = self.get_mut();
        while let Some(active) = mask {
            let bytes = match ready!(Pin::new(&mut *body).poll_frame(context)).transpose()? {
                // Trailers are dropped.
                Some(frame) => active.pass(&frame.into_data().unwrap_or_default()),
                None => mask.take().map(|mask| mask.held).unwrap_or_default(),
            };
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes.into()))));
            }
        }
        Poll::Ready(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 3000, ..Default::default()
        })]

        #[test]
        fn no_secret_passes_wherever_a_reply_is_cut_and_all_else_does(
            reply in "(abababab-1|0123456789|ab|012|\n){0,12}", size in 1..30usize,
        ) {
            let mut mask = Mask::default();
            ["abababab-1", "0123456789"].iter().for_each(|secret| mask.add(secret));
            let mut passed: Vec<u8> = reply.as_bytes().chunks(size).flat_map(|it| mask.pass(it)).collect();
            prop_assert!(mask.held.is_empty() || !reply.ends_with('\n'));
            passed.extend(mask.held);
            let expected = reply.replace("abababab-1", "[secret]**").replace("0123456789", "[secret]**");
            prop_assert_eq!(String::from_utf8(passed).unwrap(), expected);
        }
    }
}
