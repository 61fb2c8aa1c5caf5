//! `auth`: where each provider's login comes from, and logins that are kept apart.

use super::arguments::AuthCommand;
use super::here::Here;
use crate::{show, turn};
use adapters::{Credential, CredentialQuery, Profile};
use anyhow::{Context, Result, ensure};
use policy::{check_name, private_directory};
use serde::Serialize;
use std::time::{Duration, UNIX_EPOCH};

#[derive(Serialize)]
struct Status {
    adapter: String,
    account: Option<String>,
    provider: String,
    source: Option<String>,
    expires: Option<String>,
    expired: bool,
    /// Whether the secret stays outside the seat, which one that is found always does.
    relayed: bool,
    problem: Option<String>,
}

pub fn auth(here: &Here, command: AuthCommand) -> Result<u8> {
    match command {
        AuthCommand::Status => status(here).map(|()| 0),
        AuthCommand::Login { adapter, account, arguments } => {
            login(here, &here.host.profiles.get(&adapter)?, account.as_deref(), &arguments)
        }
    }
}

fn statuses(profile: &Profile, query: CredentialQuery) -> Vec<Status> {
    let status = |(provider, found): (String, Result<Option<Credential>, policy::Error>)| {
        let credential = found.as_ref().ok().and_then(Option::as_ref);
        let expires =
            credential.and_then(|found| found.token.expires?.duration_since(UNIX_EPOCH).ok());
        Status {
            adapter: profile.name.clone(),
            account: query.account.map(Into::into),
            provider,
            source: credential.map(|found| found.token.source.clone()),
            expires: expires.map(|since| show::time(since.as_millis() as i64).to_string()),
            expired: credential.is_some_and(|found| !found.token.lasts(Duration::ZERO)),
            relayed: credential.is_some(),
            problem: found.as_ref().err().map(ToString::to_string),
        }
    };
    let (mut found, absent): (Vec<_>, Vec<_>) = Credential::of_each_provider(profile, query)
        .into_iter()
        .map(status)
        .partition(|one| one.source.is_some() || one.problem.is_some());
    if found.is_empty() {
        found.extend(absent.into_iter().next().map(|one| Status { provider: "-".into(), ..one }));
    }
    found
}

fn status(Here { host, json, project }: &Here) -> Result<()> {
    let mut all = Vec::new();
    for profile in host.profiles.all()? {
        let accounts =
            host.places.account_home(&profile.name, "").read_dir().into_iter().flatten().flatten();
        let mut accounts: Vec<_> =
            accounts.map(|entry| entry.file_name().into_string().ok()).chain([None]).collect();
        accounts.sort();
        for account in accounts {
            all.extend(statuses(
                &profile,
                CredentialQuery {
                    places: &host.places,
                    account: account.as_deref(),
                    model: None,
                    written: &project.trees,
                },
            ));
        }
    }
    show::report(*json, &all, |all| {
        show::table(
            &["adapter", "account", "provider", "source", "expires"],
            all.iter().map(|one| {
                let dash = |cell: &Option<String>| cell.clone().unwrap_or("-".into());
                let source =
                    one.source.clone().or(one.problem.clone()).unwrap_or("not logged in".into());
                let expires = dash(&one.expires) + if one.expired { " (expired)" } else { "" };
                vec![one.adapter.clone(), dash(&one.account), one.provider.clone(), source, expires]
            }),
        );
    });
    Ok(())
}

/// Runs the CLI's own login on the person's terminal. It needs a browser, so it is not contained.
fn login(
    Here { host, project, .. }: &Here,
    profile: &Profile,
    account: Option<&str>,
    arguments: &[String],
) -> Result<u8> {
    let program = turn::locate(host, project, profile, profile.command.as_ref(), &[])?;
    ensure!(
        turn::is_outside(project, &program),
        "{} lies where a seat may have changed it. Install it outside the project",
        profile.name
    );
    let mut command = std::process::Command::new(&program.file.real);
    command
        .args(&program.argv[1..])
        .args(&profile.setup.login)
        .args(arguments)
        .current_dir(&host.places.home);
    if let Some(account) = account {
        check_name("an account", account)?;
        let home = host.places.account_home(&profile.name, account);
        private_directory(&home.join(&profile.setup.directory))?;
        // With these it would use the person's usual login: a keyring has one slot for all accounts.
        let shared = [
            "DBUS_SESSION_BUS_ADDRESS",
            "XDG_RUNTIME_DIR",
            "XDG_CONFIG_HOME",
            "XDG_DATA_HOME",
            "XDG_STATE_HOME",
        ];
        let keys =
            profile.auth.iter().flat_map(|auth| &auth.variables).chain(&profile.setup.variable);
        for name in shared.into_iter().chain(keys.map(String::as_str)) {
            command.env_remove(name);
        }
        command.env("HOME", &home).current_dir(&home);
    }
    if profile.setup.login.is_empty() {
        show::note(format_args!(
            "{} logs in from its own session, which starts now and is NOT contained. Log in, then quit it",
            profile.name
        ));
    }
    let status = command.status().with_context(|| format!("cannot run {:?}", program.file.real))?;
    let query =
        CredentialQuery { places: &host.places, account, model: None, written: &project.trees };
    ensure!(status.success(), "{}'s login ended with {status}", profile.name);
    let found =
        Credential::find(profile, query)?.ok_or_else(|| Credential::missing(profile, query))?;
    show::note(format_args!("{} is logged in: {}", profile.name, found.token.source));
    Ok(0)
}
