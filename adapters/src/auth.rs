//! Finds the provider that the person configured, and the one secret that a turn signs in with.

use crate::login::Token;
use crate::settings::{Lookup, files_in};
use crate::template::placeholders;
use crate::way::ANY_PROVIDER;
use crate::{Auth, Profile, helper};
use policy::{Error, Places, endpoint};
use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// How long a helper's key is used before the helper is asked again.
const HELPER_LIFETIME: Duration = Duration::from_secs(300);

/// Whose credential is wanted.
#[derive(Clone, Copy)]
pub struct CredentialQuery<'a> {
    pub places: &'a Places,
    /// A login that seatbox keeps apart. With this, no keyring and no key in a variable is consulted.
    pub account: Option<&'a str>,
    /// For a CLI with many providers, `PROVIDER/MODEL` picks one.
    pub model: Option<&'a str>,
    /// The trees where a seat may write or have written.
    pub written: &'a [PathBuf],
}

impl CredentialQuery<'_> {
    /// The directory in which the CLI keeps this login.
    pub fn setup(&self, profile: &Profile) -> PathBuf {
        match self.account {
            Some(account) => {
                self.places.account_home(&profile.name, account).join(&profile.setup.directory)
            }
            None => profile.setup.directory_in(self.places),
        }
    }

    fn lookup(&self, profile: &Profile) -> Result<Lookup, Error> {
        // An account uses its own login alone, at whatever address the environment gives.
        let is_an_address = |name: &String| {
            profile.auth.iter().any(|it| !it.keyless && it.url_variables.contains(name))
        };
        let variables = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let variables = variables.filter(|(name, _)| self.account.is_none() || is_an_address(name));
        let mut lookup = Lookup::of(&profile.settings, variables.collect());
        for path in &profile.settings.files {
            let path = self.places.beside(&self.setup(profile), path);
            files_in(&path).iter().try_for_each(|file| lookup.add(&profile.settings, file))?;
        }
        Ok(choose_model(profile, lookup, self.model))
    }
}

/// Gives the value `model` to a CLI with many providers, and with that `provider`.
fn choose_model(profile: &Profile, lookup: Lookup, asked: Option<&str>) -> Lookup {
    let model =
        asked.map(String::from).or_else(|| lookup.text("model")).filter(|_| profile.many_providers);
    match model.as_ref().and_then(|model| Some((model, model.split_once('/')?.0))) {
        Some((model, provider)) => lookup.with("model", model).with("provider", provider),
        None => match lookup.text("default_provider") {
            Some(provider) if profile.many_providers => lookup.with("provider", &provider),
            _ => lookup,
        },
    }
}

/// The ways of signing in that fit the model and the settings, each with what it looks names up in.
fn candidates<'a>(profile: &'a Profile, lookup: &Lookup) -> Vec<(&'a Auth, Lookup)> {
    let asked = lookup.is_a_value("provider").then(|| lookup.text("provider")).flatten();
    let is_known = profile.auth.iter().any(|auth| Some(&auth.provider) == asked.as_ref());
    let fitting = profile.auth.iter().filter_map(|auth| match &asked {
        None if auth.provider != ANY_PROVIDER => {
            Some((auth, lookup.clone().with("provider", &auth.provider)))
        }
        Some(asked) if auth.provider == if is_known { asked } else { ANY_PROVIDER } => {
            Some((auth, lookup.clone()))
        }
        _ => None,
    });
    let mut ways: Vec<_> = fitting.filter(|(auth, lookup)| auth.applies(lookup)).collect();
    if ways.iter().any(|(auth, _)| !auth.when.is_empty()) {
        ways.retain(|(auth, _)| !auth.when.is_empty());
    }
    ways
}

/// Has no `Debug`, so that the secret cannot reach a message.
#[derive(Clone)]
pub struct Credential {
    pub auth: Auth,
    pub token: Token,
    pub(crate) url: Option<String>,
    /// The settings as they were when the turn began.
    pub(crate) lookup: Lookup,
    /// Whether the CLI is told the base URL itself, or finds it in a file that the seat has too.
    pub(crate) is_dialled_by_name: bool,
}

fn source(lookup: &Lookup, name: &str) -> String {
    if lookup.is_a_value(name) { "the CLI's settings".into() } else { format!("${name}") }
}

fn token(
    auth: &Auth,
    lookup: &Lookup,
    profile: &Profile,
    query: CredentialQuery,
) -> Result<Option<Token>, Error> {
    let run = |command: &str| {
        let mut token =
            Token::new("a key helper".into(), helper::run(command, query.places, query.written)?);
        token.expires = Some(SystemTime::now() + HELPER_LIFETIME);
        Ok(Some(token))
    };
    if let Some((name, secret)) = lookup.first_set(&auth.variables) {
        // The ways in which two CLIs' settings refer to a command and to a file.
        let file = secret.strip_prefix("{file:").and_then(|rest| rest.strip_suffix('}'));
        return match (secret.strip_prefix('!'), file) {
            (Some(command), _) if lookup.is_a_value(name) => run(command),
            (_, Some(file)) => {
                run(&format!("cat {}", policy::shell_word(&query.places.expand(file.as_ref()))))
            }
            _ => Ok(Some(Token::new(source(lookup, name), secret))),
        };
    }
    if let Some(login) = auth.login.as_ref().and_then(|login| login.filled(lookup))
        && let Some(token) = login.read(
            &query.setup(profile),
            profile.setup.moved_to().is_some(),
            query.account.is_none().then_some(query.written),
        )?
    {
        return Ok(Some(token));
    }
    if let Some(command) = auth.helper.as_ref().and_then(|command| lookup.fill(command)) {
        return run(&command);
    }
    let address = lookup.first_set(&auth.url_variables).filter(|_| auth.keyless);
    Ok(address.map(|(name, _)| Token::new(source(lookup, name), String::new())))
}

impl Credential {
    pub fn find(profile: &Profile, query: CredentialQuery) -> Result<Option<Self>, Error> {
        let ways = candidates(profile, &query.lookup(profile)?);
        let is_chosen = ways.iter().any(|(auth, _)| !auth.when.is_empty())
            || (ways.is_empty() && profile.many_providers);
        let found = ways
            .into_iter()
            .find_map(|(auth, lookup)| Self::by(auth, lookup, profile, query).transpose());
        found.or_else(|| is_chosen.then(|| Err(Self::missing(profile, query)))).transpose()
    }

    /// What each provider that a turn could use would sign in with.
    pub fn of_each_provider(
        profile: &Profile,
        query: CredentialQuery,
    ) -> Vec<(String, Result<Option<Self>, Error>)> {
        let ways = match query.lookup(&Profile { many_providers: false, ..profile.clone() }) {
            Ok(lookup) => candidates(profile, &lookup),
            Err(error) => return vec![("-".into(), Err(error))],
        };
        let first = |ways: &[(&Auth, Lookup)]| {
            let found = ways.iter().find_map(|(auth, lookup)| {
                Self::by(auth, lookup.clone(), profile, query).transpose()
            });
            (ways[0].0.provider.clone(), found.transpose())
        };
        ways.chunk_by(|a, b| a.0.provider == b.0.provider).map(first).collect()
    }

    fn by(
        auth: &Auth,
        lookup: Lookup,
        profile: &Profile,
        query: CredentialQuery,
    ) -> Result<Option<Self>, Error> {
        if let Some(why) = &auth.unsupported {
            return Err(Error::Refused(lookup.fill(why).unwrap_or(why.clone())));
        }
        let own = profile.auth.iter().filter(|other| other.provider == auth.provider);
        let addresses = own.flat_map(|it| &it.url_variables).filter(|it| lookup.is_a_value(it));
        if let Some(variable) = addresses.filter_map(|name| lookup.unset_variable(name)).next() {
            return Err(Error::Refused(format!(
                "{}'s settings take the API's address from {variable}, which is not set or which an \
                 account does not use. Set it, or write the address there",
                profile.name
            )));
        }
        token(auth, &lookup, profile, query)?
            .map(|token| Self::new(auth, token, lookup))
            .transpose()
    }

    /// Whether the secret is in a place that is read again, and not in a variable or a setting.
    pub fn can_change(&self) -> bool {
        self.token.expires.is_some()
            || (self.auth.login.is_some() && self.lookup.first_set(&self.auth.variables).is_none())
    }

    /// The same way of signing in, with its secret as that is now.
    pub fn read_again(&self, profile: &Profile, query: CredentialQuery) -> Result<Self, Error> {
        let gone =
            || Error::Refused(format!("the login in {} has gone. Log in again", self.token.source));
        Ok(Self {
            token: token(&self.auth, &self.lookup, profile, query)?.ok_or_else(gone)?,
            ..self.clone()
        })
    }

    /// A key in `variables`, for doctor.
    pub fn in_variables(
        profile: &Profile,
        model: Option<&str>,
        variables: BTreeMap<String, String>,
    ) -> Result<Option<Self>, Error> {
        let lookup = choose_model(profile, Lookup::of(&profile.settings, variables), model);
        let found = candidates(profile, &lookup).into_iter().find_map(|(auth, lookup)| {
            let (name, secret) = lookup.first_set(&auth.variables)?;
            Some(Self::new(auth, Token::new(source(&lookup, name), secret), lookup))
        });
        found.transpose()
    }

    /// The error for a turn that needs a credential and has none.
    pub fn missing(profile: &Profile, query: CredentialQuery) -> Error {
        let Profile { name, command, .. } = profile;
        let lookup = query.lookup(profile).unwrap_or_default();
        let ways = candidates(profile, &lookup);
        let variables =
            ways.iter().flat_map(|(auth, _)| &auth.variables).filter(|it| !lookup.is_a_value(it));
        let mut variables: Vec<_> = variables.map(String::as_str).collect();
        variables.dedup();
        let model = lookup.text("model").filter(|it| it.contains('/'));
        let model = model.or(lookup.text("provider")).filter(|_| profile.many_providers);
        let chosen = ways.first().map(|(auth, _)| auth).filter(|auth| !auth.when.is_empty());
        let or_set = match variables.is_empty() {
            true => String::new(),
            false => format!(" or, if it uses a keyring, set one of {}", variables.join(", ")),
        };
        Error::Refused(match (query.account, model, chosen) {
            (_, Some(model), _) if ways.is_empty() => {
                let known = profile.auth.iter().map(|auth| auth.provider.as_str());
                let mut known: Vec<_> = known.filter(|it| *it != ANY_PROVIDER).collect();
                known.dedup();
                format!(
                    "{name}'s profile has no provider for {model}. Use one of {}, give its address in {name}'s own settings, or add an [[auth]] to the profile",
                    known.join(", ")
                )
            }
            (Some(account), ..) => format!(
                "the {name} account {account} is not logged in. Run `seatbox auth login {name} --account {account}`"
            ),
            (.., Some(auth)) => format!(
                "{name} is set to use the provider {} ({}), and has no key for it. Set {}",
                auth.provider,
                auth.when.join(", "),
                if variables.is_empty() {
                    "the one that its settings name".into()
                } else {
                    variables.join(" or ")
                }
            ),
            _ => {
                format!("{name} has no login that seatbox can read. Log in with {command}{or_set}")
            }
        })
    }

    fn new(auth: &Auth, token: Token, lookup: Lookup) -> Result<Self, Error> {
        let counts = |(name, url): &(&str, String)| {
            !auth.url_only_local
                || lookup.is_a_value(name)
                || endpoint(name, url).is_ok_and(|at| at.host.is_loopback())
        };
        let named = auth
            .url_variables
            .iter()
            .filter_map(|name| Some((name.as_str(), lookup.text(name)?)))
            .find(counts);
        let url = named.or_else(|| Some(("the profile's url", lookup.fill(auth.url.as_ref()?)?)));
        let url = url
            .map(|(name, url)| endpoint(name, &url).map(|_| url.trim_end_matches('/').to_owned()))
            .transpose()?;
        if let (None, [variable, ..]) = (&url, &auth.url_variables[..]) {
            return Err(Error::Refused(format!(
                "{} needs the API's address as well. Set {variable}",
                token.source
            )));
        }
        let is_dialled_by_name = auth.by_name && url == auth.url;
        Ok(Self { auth: auth.clone(), token, url, lookup, is_dialled_by_name })
    }

    /// As [`Credential::find`], unless settings in the project's `dirs` name another provider or a key.
    /// Those are not the person's word, and a seat that ignored them would send the code to the wrong place.
    pub fn for_a_turn(
        profile: &Profile,
        query: CredentialQuery,
        dirs: &[&Path],
    ) -> Result<Option<Self>, Error> {
        let settings = &profile.settings;
        let names = |pick: fn(&Auth) -> Vec<&String>| {
            let names = profile.auth.iter().flat_map(pick);
            names.map(|name| name.split('=').next().unwrap_or(name)).collect::<Vec<_>>()
        };
        let mut secrets = names(|auth| auth.variables.iter().chain(&auth.headers).collect());
        secrets
            .extend(profile.auth.iter().flat_map(|it| &it.helper).flat_map(|it| placeholders(it)));
        let choices = names(|auth| auth.when.iter().chain(&auth.url_variables).collect());
        let (person, mut inside) = (query.lookup(profile)?, Lookup::of(settings, BTreeMap::new()));
        let blank = inside.clone();
        for file in dirs.iter().flat_map(|dir| settings.project.iter().map(|file| dir.join(file))) {
            // In HOME that file is the person's own.
            if file.starts_with(query.places.home.join(&profile.setup.directory)) {
                continue;
            }
            // The CLI passes over such a file if it cannot read it.
            let _ = inside.add(settings, &file);
            let is_set = |name: &str| inside.get(name) != blank.get(name);
            let differs = |name: &str| {
                (inside.holds(name) || person.holds(name)) && inside.get(name) != person.get(name)
            };
            let mut refused = secrets
                .iter()
                .filter(|name| is_set(name))
                .chain(choices.iter().filter(|name| is_set(name) && differs(name)));
            if let Some(name) = refused.next() {
                return Err(Error::Refused(format!(
                    "{file:?} sets {name}, and seatbox takes no provider or key from a project. Move it to your \
                     environment, or to your own settings in {:?}",
                    query.setup(profile)
                )));
            }
        }
        let is_policy = |path: &&PathBuf| settings.policy.iter().any(|top| path.starts_with(top));
        for file in settings.files.iter().filter(is_policy).flat_map(|path| files_in(path)) {
            inside.add(settings, &file)?;
        }
        let is_named = |found: &Self| {
            found.is_dialled_by_name || inside.first_set(&found.auth.url_variables).is_some()
        };
        Ok(Self::find(profile, query)?
            .map(|found| Self { is_dialled_by_name: is_named(&found), ..found }))
    }
}
