//! The one path of every HTTP request that the gateway reads: its rules, its credential, its reply.

use crate::client::{Client, Origin, Payload, drop_hop_headers};
use crate::ledger::Ledger;
use crate::reply::{Body, Failure};
use crate::secrets::{Secret, make_real};
use crate::splice::splice;
use crate::vendor::Signer;
use futures_util::future::try_join;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONNECTION, HeaderMap, HeaderValue, UPGRADE};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::OwnedSemaphorePermit;

const MAX_HEADERS_BYTES: usize = 128 << 10;
const IDLE: Duration = Duration::from_secs(600);
/// Some servers take the method or the path from these.
const OVERRIDES: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// One of the connections that a gateway serves at once.
pub type Slot = Arc<OwnedSemaphorePermit>;

pub struct Requests {
    pub client: Client,
    pub signer: Option<Signer>,
    pub secrets: Vec<Secret>,
    /// From here on nothing new is begun for the seat.
    pub turn_is_over: AtomicBool,
}

pub fn http_server() -> hyper::server::conn::http1::Builder {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(MAX_HEADERS_BYTES);
    http.preserve_header_case(true);
    http
}

fn is_overridden(head: &Parts) -> bool {
    let names = head
        .uri
        .query()
        .unwrap_or_default()
        .split(['&', ';'])
        .filter_map(|it| it.split('=').next());
    let mut names =
        names.map(|it| percent_encoding::percent_decode_str(it).decode_utf8_lossy().to_lowercase());
    OVERRIDES.iter().any(|name| head.headers.contains_key(*name))
        || names.any(|name| ["_method", "$httpmethod"].contains(&&*name))
}

/// The vendor would answer such a request as if the login were bad, and a CLI would believe that.
fn shows_the_stand_in(value: &HeaderValue) -> bool {
    value.as_bytes().ends_with(policy::VENDOR_STAND_IN.as_bytes())
}

fn ask_for_a_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

impl Requests {
    pub fn ledger(&self) -> &Ledger {
        &self.client.dialler.ledger
    }

    /// Sends `request` to `origin`, whichever host the request itself names.
    pub async fn forward(
        &self,
        origin: &Origin,
        request: Request<Incoming>,
        slot: Slot,
    ) -> Result<Response<Body>, Failure> {
        if self.turn_is_over.load(Relaxed) {
            return Err(Failure::Over);
        }
        let (endpoint, ledger, (mut head, body)) =
            (&origin.endpoint, self.ledger(), request.into_parts());
        let described = format!("{} {}{}", head.method, origin.authority(), head.uri.path());
        let refuse = |why: &str| ledger.refuse_request(&described, why);
        let target = head
            .uri
            .path_and_query()
            .filter(|it| it.path().starts_with('/') && head.method != Method::CONNECT);
        head.uri = target
            .ok_or_else(|| refuse("it names no path"))?
            .as_str()
            .parse()
            .map_err(|_| refuse("its path cannot be read"))?;
        let wants_a_websocket = head
            .headers
            .get(UPGRADE)
            .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        drop_hop_headers(&mut head.headers);

        let rules = ledger.fresh_rules();
        let at_the_vendor = self.signer.as_ref().and_then(|it| Some((it, it.standing(endpoint)?)));
        if let Some((signer, standing)) = at_the_vendor {
            if signer.signs(origin, &head) && !is_overridden(&head) {
                let mut response =
                    signer.send(&self.client, (origin, standing), head, body, refuse).await?;
                drop_hop_headers(response.headers_mut());
                return Ok(response);
            } else if rules.standing(endpoint).is_none()
                || head.headers.values().any(shows_the_stand_in)
            {
                return Err(refuse(policy::NOT_INFERENCE));
            }
        }
        let standing = ledger.standing(endpoint)?;
        if !rules.allow(head.method.as_str(), endpoint, head.uri.path()) {
            return Err(refuse(
                "no rule lets it pass. Add one with --allow-request, within any role",
            ));
        }
        // An echo could hold a secret, or the password of an upstream proxy.
        if head.method == Method::TRACE || (rules.inspects(endpoint) && is_overridden(&head)) {
            return Err(refuse("it asks to be echoed, or to be read as another request"));
        }
        let mask = make_real(&self.secrets, origin, &mut head.headers);
        mask.ask_for_plain_text(&mut head.headers);
        // What follows an upgrade cannot be masked.
        let upgrade =
            head.extensions.remove::<OnUpgrade>().filter(|_| wants_a_websocket && mask.is_empty());
        upgrade.iter().for_each(|_| ask_for_a_websocket(&mut head.headers));
        let can_repeat = head.method.is_idempotent() && body.is_end_stream();
        let payload = if can_repeat {
            Payload::Whole(Default::default())
        } else {
            Payload::Streamed(body.boxed())
        };
        let mut response = self.client.send(origin, standing, head, payload).await?;
        drop_hop_headers(response.headers_mut());
        if let Some(seat) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS)
        {
            ask_for_a_websocket(response.headers_mut());
            let both = try_join(seat, hyper::upgrade::on(&mut response));
            tokio::spawn(async move {
                if let Ok((seat, server)) = both.await {
                    splice(TokioIo::new(seat), TokioIo::new(server), ()).await;
                }
                drop(slot);
            });
        }
        mask.apply(endpoint, response)
    }
}
