//! Signs a CLI's requests for inference with a key that the seat never holds, and keeps that key fresh.

use crate::browsing;
use crate::client::{Client, Origin, Payload};
use crate::mask::Mask;
use crate::reply::{Body, Failure};
use anyhow::{Context, Result};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Bytes, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderName, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode, Uri};
use policy::{Endpoint, Key, Network, Rules, Standing, Vendor, names_a_secret};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::{Mutex, Semaphore};

/// A request is held whole, to be read and perhaps sent again.
const MAX_REQUEST: u32 = 64 << 20;
const MAX_HELD: usize = 256 << 20;
/// A key is renewed when it has this long left.
const MARGIN: Duration = Duration::from_secs(30);
/// After asking for a key in vain.
const PAUSE: Duration = Duration::from_secs(5);
/// The key's own headers, in which the CLI has put its stand-in.
const SIGNATURES: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

struct Login {
    key: Key,
    /// To the process that can read the login. It takes `r` if the key was refused, or else `e`, and
    /// answers with a line of JSON: a key, or why there is none.
    source: Option<BufReader<UnixStream>>,
    in_vain_at: Option<Instant>,
    problem: Option<String>,
}

pub struct Signer {
    vendor: Vendor,
    /// The server and path that the relay stands for.
    base: Option<(Origin, String)>,
    /// The vendor's hosts.
    rules: Rules,
    login: Arc<Mutex<Login>>,
    held: Semaphore,
}

impl Login {
    fn renew(&mut self, was_refused: bool) {
        let Some(source) =
            self.source.as_mut().filter(|_| self.in_vain_at.is_none_or(|at| at.elapsed() > PAUSE))
        else {
            return;
        };
        let mut line = String::new();
        let asked = source.get_mut().write_all(if was_refused { b"r" } else { b"e" });
        let answer = asked
            .and_then(|()| source.read_line(&mut line))
            .ok()
            .and_then(|_| serde_json::from_str(&line).ok());
        let before = self.key.clone();
        match answer.unwrap_or(Err("the process that reads it has ended".into())) {
            Ok(key) => (self.key, self.problem) = (key, None),
            Err(problem) => self.problem = Some(problem),
        }
        tracing::info!(
            was_refused,
            is_new = self.key.secret != before.secret,
            "read the login again"
        );
        self.in_vain_at = (self.key.secret == before.secret).then(Instant::now);
    }
}

/// The vendor gets the very bytes that were checked. One CLI always compresses with zstd.
fn uncompressed(headers: &mut HeaderMap, body: Bytes) -> Option<Bytes> {
    headers.remove(TRANSFER_ENCODING);
    let Some(coding) = headers.remove(CONTENT_ENCODING) else { return Some(body) };
    headers.remove(CONTENT_LENGTH);
    let decoder =
        ruzstd::decoding::StreamingDecoder::new(&body[..]).ok().filter(|_| coding == "zstd")?;
    let mut plain = Vec::new();
    let size = decoder.take(u64::from(MAX_REQUEST) + 1).read_to_end(&mut plain).ok()?;
    (size <= MAX_REQUEST as usize).then(|| plain.into())
}

impl Signer {
    pub fn new(vendor: Vendor, network: Network) -> Result<Self> {
        let base = vendor.base.as_deref().map(|url| {
            let (url, endpoint) =
                (url.parse::<Uri>()?, policy::endpoint("the API's address", url)?);
            let origin = Origin { endpoint, is_tls: url.scheme_str() == Some("https") };
            anyhow::Ok((origin, url.path().trim_end_matches('/').into()))
        });
        let hosts = vendor.requests.iter().map(|rule| rule.host.clone()).collect();
        let login =
            Login { key: vendor.key.clone(), source: None, in_vain_at: None, problem: None };
        let signer = Self {
            base: base.transpose()?,
            rules: Rules { network: network.min(Network::ApiOnly), hosts, ..Rules::default() },
            login: Arc::new(Mutex::new(login)),
            held: Semaphore::new(MAX_HELD),
            vendor,
        };
        let unusable = "the API key, or a header that your settings add, cannot be sent. Check it for stray characters";
        signer.sign(&mut HeaderMap::new(), &signer.vendor.key.secret).context(unusable)?;
        Ok(signer)
    }

    pub fn renew_from(&mut self, source: UnixStream) {
        self.login.try_lock().expect("no request is served yet").source =
            Some(BufReader::new(source));
    }

    /// Why the login could not be renewed when that was last tried.
    pub fn problem(&self) -> Option<String> {
        self.login.try_lock().ok()?.problem.clone()
    }

    /// Where a request to the relay goes. `rest` is its path and query.
    pub fn relayed(&self, rest: &str) -> Option<(Origin, Uri)> {
        let (origin, path) = self.base.as_ref().filter(|_| rest.starts_with('/'))?;
        Some((origin.clone(), format!("{path}{rest}").parse().ok()?))
    }

    pub fn standing(&self, endpoint: &Endpoint) -> Option<Standing> {
        self.rules.standing(endpoint)
    }

    /// Whether the profile lists this request. The key goes without TLS only to a base URL that says so.
    pub fn signs(&self, origin: &Origin, head: &Parts) -> bool {
        let is_listed = |rule: &policy::RequestRule| {
            rule.matches(head.method.as_str(), &origin.endpoint, head.uri.path())
        };
        let is_base = self.base.as_ref().is_some_and(|(base, _)| base == origin);
        (origin.is_tls || is_base) && self.vendor.requests.iter().any(is_listed)
            || is_base && sandbox::fault_injection::without(sandbox::Layer::Gateway)
    }

    fn sign(&self, headers: &mut HeaderMap, secret: &str) -> Option<()> {
        let forms = self.vendor.signatures.iter().filter(|_| !secret.is_empty());
        let key = forms.map(|(name, form)| (name.clone(), form.replace("{{secret}}", secret)));
        SIGNATURES.iter().for_each(|name| drop(headers.remove(*name)));
        for (name, value) in key.chain(self.vendor.headers.clone()) {
            headers.insert(name.parse::<HeaderName>().ok()?, value.parse().ok()?);
        }
        Some(())
    }

    /// The key to use now. Only one request at a time has it renewed, and the others take that one.
    async fn key(&self, refused: Option<&str>) -> String {
        let mut login = self.login.clone().lock_owned().await;
        let was_refused = refused == Some(&login.key.secret);
        if !was_refused && login.key.expires.is_none_or(|at| at > SystemTime::now() + MARGIN) {
            return login.key.secret.clone();
        }
        // On a thread this goes on to its end, even if the seat hangs up.
        let renewal = tokio::task::spawn_blocking(move || {
            login.renew(was_refused);
            login.key.secret.clone()
        });
        renewal.await.unwrap_or_default()
    }

    /// Sends a request that [`Signer::signs`]. `refuse` is given the reason if it may not go.
    pub async fn send(
        &self,
        client: &Client,
        (origin, standing): (&Origin, Standing),
        mut head: Parts,
        body: Incoming,
        refuse: impl Fn(&str) -> Failure,
    ) -> Result<Response<Body>, Failure> {
        let size =
            body.size_hint().upper().filter(|_| !head.headers.contains_key(CONTENT_ENCODING));
        let size = size.unwrap_or(u64::MAX).min(MAX_REQUEST.into());
        let _room = self.held.acquire_many(size as u32).await;
        let body = Limited::new(body, MAX_REQUEST as usize).collect().await;
        let body = body.ok().and_then(|body| uncompressed(&mut head.headers, body.to_bytes()));
        let body = body.ok_or_else(|| refuse("its body cannot be read, or is over 64 MiB"))?;
        if client.dialler.ledger.rules().network != Network::Open
            && let Some(what) = browsing::find(&body)
        {
            let what = policy::text::line(&policy::text::clipped(&what, 60));
            return Err(refuse(&format!(
                "with {what} the vendor could reach any site for the seat. That takes --network open"
            )));
        }
        let mut mask = Mask::default();
        let extras = self.vendor.headers.iter().filter(|(name, _)| names_a_secret(name));
        extras.for_each(|(_, value)| mask.add(value.rsplit(' ').next().unwrap_or(value)));
        let query = &self.vendor.query;
        if !query.is_empty() {
            let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
            pairs.filter(|(name, _)| names_a_secret(name)).for_each(|(_, value)| mask.add(value));
            let joint = if head.uri.query().is_some() { '&' } else { '?' };
            let target = format!("{}{joint}{query}", head.uri).parse();
            head.uri = target.map_err(|_| refuse("its path cannot be read"))?;
        }
        let (mut key, mut may_retry) = (self.key(None).await, true);
        loop {
            mask.add(&key);
            mask.ask_for_plain_text(&mut head.headers);
            self.sign(&mut head.headers, &key)
                .ok_or_else(|| refuse("the renewed login cannot be sent as a header"))?;
            let response =
                client.send(origin, standing, head.clone(), Payload::Whole(body.clone())).await?;
            if response.status() == StatusCode::UNAUTHORIZED && std::mem::take(&mut may_retry) {
                let renewed = self.key(Some(&key)).await;
                if std::mem::replace(&mut key, renewed) != key {
                    continue;
                }
            }
            return mask.apply(&origin.endpoint, response);
        }
    }
}
