//! The gateway's own answers.

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use policy::{BadHost, Endpoint};
use std::io;

pub type Body = BoxBody<Bytes, hyper::Error>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

pub fn reply(
    status: StatusCode,
    content_type: &'static str,
    text: impl Into<Bytes>,
) -> Response<Body> {
    let mut response = Response::new(whole(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Malformed(#[from] BadHost),
    /// With the words for the seat.
    #[error("{0}")]
    Refused(String),
    #[error("cannot reach {0}: {1}")]
    Unreachable(Endpoint, io::Error),
    #[error("the turn is over")]
    Over,
}

impl From<Failure> for Response<Body> {
    fn from(failure: Failure) -> Self {
        let status = match failure {
            Failure::Malformed(_) => StatusCode::BAD_REQUEST,
            Failure::Refused(_) => StatusCode::FORBIDDEN,
            Failure::Over => StatusCode::GONE,
            Failure::Unreachable(ref endpoint, ref cause) => {
                tracing::info!(%endpoint, cause = %cause.kind(), "cannot reach a host");
                StatusCode::BAD_GATEWAY
            }
        };
        let text = format!("seatbox: {failure}");
        let mut response = reply(status, "text/plain", format!("{text}\n"));
        // Of a refused tunnel most clients show only the status line.
        if let Ok(reason) = ReasonPhrase::try_from(text) {
            response.extensions_mut().insert(reason);
        }
        response
    }
}

/// Locks state that a panic could not leave half changed.
pub fn lock<T>(shared: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
