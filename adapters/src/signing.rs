//! A credential's two halves: the gateway's, which has the secret, and the seat's, which has a stand-in.

use crate::{Auth, Credential, Values};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use policy::{Error, Key, VENDOR_STAND_IN, Vendor, names_a_secret};
use serde_json::Value;
use std::collections::BTreeMap;

const IN_A_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

impl Credential {
    pub fn key(&self) -> Key {
        Key { secret: self.token.secret.clone(), expires: self.token.expires }
    }

    pub fn vendor(&self) -> Result<Vendor, Error> {
        let Self { auth, lookup, url, .. } = self;
        let refuse = |why: &str| {
            Error::Refused(format!(
                "cannot sign in to {} with {}: {why}",
                auth.provider, self.token.source
            ))
        };
        let base = url.as_ref().map(|url| {
            let path = url.splitn(4, '/').nth(3).map(|path| format!("/{path}")).unwrap_or_default();
            policy::endpoint("the API's address", url).map(|endpoint| format!("{endpoint}{path}"))
        });
        let base = base.transpose()?.unwrap_or_default();
        let (mut requests, mut dialled) = (Vec::new(), Vec::new());
        for request in auth.requests().into_iter().filter_map(|request| lookup.fill(request)) {
            let (rule, is_beneath) = Auth::rule(&request, &base).map_err(|why| refuse(&why))?;
            dialled.extend((!is_beneath || self.is_dialled_by_name).then(|| rule.host.clone()));
            requests.push(rule);
        }
        if requests.is_empty() {
            let listed = auth.requests.join(", ");
            if !listed.is_empty() {
                return Err(refuse(&format!(
                    "a setting is missing for the requests {listed}. `seatbox profile show` names its variables"
                )));
            }
            return Err(refuse(
                "the profile's [[auth]] lists no `requests`, and only those get the secret. Add them",
            ));
        }
        let encoded = |text: String| utf8_percent_encode(&text, IN_A_QUERY).to_string();
        let query = auth.query.iter().flat_map(|name| lookup.pairs(name));
        let query: Vec<_> =
            query.map(|(name, value)| format!("{}={}", encoded(name), encoded(value))).collect();
        Ok(Vendor {
            base: url.clone(),
            requests,
            dialled,
            trust: auth.trust.clone(),
            signatures: auth.signatures().expect("the profile was checked"),
            key: self.key(),
            headers: auth.headers.iter().flat_map(|name| lookup.pairs(name)).collect(),
            query: query.join("&"),
        })
    }

    /// The model that the person's settings choose, for a CLI with many providers.
    pub fn model(&self) -> Option<String> {
        self.lookup.is_a_value("model").then(|| self.lookup.text("model")).flatten()
    }

    /// The variables that go into the seat as they are.
    pub(crate) fn passed_variables(&self) -> BTreeMap<String, String> {
        let names = self.auth.passes.iter().filter(|name| !self.lookup.is_a_value(name));
        names.filter_map(|name| Some((name.clone(), self.lookup.text(name)?))).collect()
    }

    /// Adds the CLI's half. With no `relay_url` there is no gateway, and it gets the real ones.
    pub(crate) fn values(&self, mut values: Values, relay_url: Option<&str>) -> Values {
        for (name, value) in &self.token.fields {
            values = values.with(name, value);
        }
        for name in self.auth.passes.iter().filter(|name| self.lookup.is_a_value(name)) {
            values =
                values.with_json(name, without_secrets(self.lookup.get(name).unwrap_or("".into())));
        }
        let secret = match relay_url {
            Some(_) => policy::stand_in(&self.token.secret, VENDOR_STAND_IN),
            None => self.token.secret.clone(),
        };
        let url = relay_url
            .filter(|_| !self.is_dialled_by_name)
            .or(self.url.as_deref())
            .unwrap_or_default();
        let provider = self.lookup.text("provider").unwrap_or_default();
        values.with("provider", provider).with("secret", secret).with("api_url", url)
    }
}

/// A table of models may have a key or headers for each.
fn without_secrets(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_secrets).collect(),
        Value::Object(members) => {
            let kept =
                members.into_iter().filter(|(name, _)| name != "headers" && !names_a_secret(name));
            kept.map(|(name, value)| (name, without_secrets(value))).collect()
        }
        other => other,
    }
}
