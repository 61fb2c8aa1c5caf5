//! What a vendor CLI must do before a turn, each in a sandbox of its own with no model in reach:
//! renew its login, and unpack itself.

use adapters::{Credential, CredentialQuery, Profile, Refresh, Values};
use anyhow::{Context, Result, ensure};
use gateway::{Gateway, Services};
use policy::{
    Network, Places, PolicyBuilder, Program, Rules, private_directory, short_name, text,
    wait_for_lock,
};
use sandbox::watch::{self, Streams};
use sandbox::{Access, Exec, Layout, PendingSandbox, Source, Tier, resolve};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);
/// A token that was renewed this lately is as good as the vendor gives.
const FRESH: Duration = Duration::from_secs(300);
/// How long a CLI has to release its own lock once the new login is saved.
const SETTLING: Duration = Duration::from_millis(200);

/// Opens a sandbox for the CLI, with `env` beside the variables that it always has.
fn open(
    tier: Tier,
    program: &Program,
    profile: &Profile,
    exec: Exec,
    env: &BTreeMap<String, String>,
) -> Result<(PendingSandbox, PolicyBuilder)> {
    let pending = PendingSandbox::open(Some(tier))?;
    let home = pending.layout.home();
    let mut cli =
        PolicyBuilder::for_helper(&pending.layout, exec, program, &home, Default::default());
    let values = Values::default().with("home", home.display()).with("dir", home.display());
    let values = values.with("unpacked", unpacked_in(&pending.layout).display());
    cli.add("the profile", |policy| {
        profile
            .always
            .env
            .iter()
            .chain(env)
            .for_each(|(name, value)| policy.set_env(name, values.fill(value)))
    });
    Ok((pending, cli))
}

/// The credential for a turn that may last `span`, renewed first if it would not. `trusted` is the
/// CLI, unless a seat could have changed it: it gets to see the refresh token.
pub fn credential(
    tier: Tier,
    profile: &Profile,
    query: CredentialQuery,
    trusted: Option<&Program>,
    span: Duration,
) -> Result<Option<Credential>> {
    let Some(found) = Credential::find(profile, query)? else { return Ok(None) };
    let Some(file) = found.token.file.clone().filter(|_| !found.token.lasts(span)) else {
        return usable(found, profile, "");
    };
    let lock_path = query.places.state.join("locks").join(short_name(resolve(&file)?.real));
    let _lock = wait_for_lock(&lock_path)?;
    let current = || Credential::by(&found.auth, profile, query).ok().flatten();
    let before =
        current().with_context(|| format!("the login in {file:?} has gone. Log in again"))?;
    let renewed_path = lock_path.with_added_extension(short_name(&found.auth.provider));
    let lately = renewed_path
        .metadata()
        .and_then(|mark| mark.modified())
        .is_ok_and(|at| at.elapsed().is_ok_and(|age| age < FRESH));
    let refresh = before.auth.login.as_ref().and_then(|login| login.refresh.as_ref());
    let needed = !before.token.lasts(if lately { span.min(FRESH) } else { span });
    let Some((refresh, program)) = refresh.zip(trusted).filter(|_| needed) else {
        return usable(before, profile, "");
    };

    let renewed = || current().filter(|now| !now.token.is_the_same_as(&before.token));
    let backdated = before.token.backdate().with_context(|| format!("cannot write {file:?}"))?;
    let input = Values::default().with("early", before.token.lasts(FRESH)).fill(&refresh.input);
    let refresh = &Refresh { input, ..refresh.clone() };
    let attempt = renew(tier, profile, program, refresh, &query.setup(profile), &file, &|| {
        renewed().is_some()
    });
    drop(backdated);
    match renewed() {
        Some(renewed) => {
            fs::write(renewed_path, "\n").map_err(Into::into).and(usable(renewed, profile, ""))
        }
        None => attempt.and(usable(
            before,
            profile,
            &format!(", and {} could not renew it", profile.name),
        )),
    }
}

fn usable(credential: Credential, profile: &Profile, detail: &str) -> Result<Option<Credential>> {
    let (source, command) = (&credential.token.source, &profile.command);
    ensure!(
        credential.token.lasts(Duration::ZERO),
        "the login in {source} has expired{detail}. Run {command} once yourself, and log in if it asks"
    );
    Ok(Some(credential))
}

/// Runs the CLI on its real set-up directory, so that its own locks and renames work. It can start
/// no hook there, and reaches only the token server. What it prints may hold a secret, and is dropped.
fn renew(
    tier: Tier,
    profile: &Profile,
    program: &Program,
    refresh: &Refresh,
    setup: &Path,
    file: &Path,
    done: &dyn Fn() -> bool,
) -> Result<()> {
    tracing::info!(?file, "renewing a login");
    let (pending, mut policy) = open(tier, program, profile, Exec::Nothing, &refresh.env)?;
    let (setup, file) = (resolve(setup)?, resolve(file)?);
    let mut rules = Rules { network: Network::ApiOnly, hosts: refresh.hosts.clone() };
    policy.add("the profile", |policy| {
        policy.show(&setup, Access::Write, "the CLI's set-up");
        let around = sandbox::Resolved { real: file.real.with_file_name(""), ..file };
        policy.show(&around, Access::Write, "the login");
        let in_home = policy.layout.home().join(&profile.setup.directory);
        policy.put(in_home, Source::Link(setup.real), Access::Read, "the CLI's set-up");
        for name in &refresh.url_variables {
            let Ok(url) = std::env::var(name) else { continue };
            rules.hosts.push(policy::endpoint(name, &url)?.into());
            policy.set_env(name, url);
        }
        anyhow::Ok(())
    })?;
    policy.add_arguments(&refresh.args);
    let mut services = Services::default();
    services.open(&mut policy, rules);

    let plan = policy.finish_helper(&pending.layout)?;
    let (mut cli, mut wiring) =
        watch::start(pending, &plan, Streams::Captured(refresh.input.as_bytes()))?;
    wiring.holds_input = !refresh.input.is_empty();
    let gateway = Gateway::start(&cli.listeners, services)?;
    wiring.gateway = Some(gateway.lifeline()?);
    let saved_at = Cell::new(None);
    let settled = || {
        saved_at.set(saved_at.get().or_else(|| done().then(Instant::now)));
        saved_at.get().is_some_and(|at| at.elapsed() > SETTLING)
    };
    wiring.until = Some(&settled);
    watch::until_end(&mut cli, wiring, None, Some(PATIENCE))?;
    gateway.finish().map(drop)
}

/// Where a CLI that unpacks itself finds its code.
pub fn unpacked_in(layout: &Layout) -> PathBuf {
    layout.private.join("unpacked")
}

/// Has the CLI unpack itself, once for each build of it, and returns the directory.
pub fn unpacked(
    tier: Tier,
    places: &Places,
    profile: &Profile,
    program: &Program,
) -> Result<Option<PathBuf>> {
    if profile.unpack.is_empty() {
        return Ok(None);
    }
    let key = format!("{} {:?}/{}", program.identity(), profile.unpack, profile.name);
    let directory = places.unpacked.join(short_name(key));
    let _lock = (!directory.exists())
        .then(|| wait_for_lock(&directory.with_added_extension("lock")))
        .transpose()?;
    if !directory.exists() {
        let draft = directory.with_added_extension("draft");
        sandbox::scratch::remove_tree(&draft)?;
        private_directory(&draft)?;
        let (pending, mut policy) = open(tier, program, profile, Exec::Any, &BTreeMap::new())?;
        let (at, code) = (unpacked_in(&pending.layout), Source::Host(draft.clone()));
        policy
            .add("the profile", |policy| policy.put(at, code, Access::Write, "the CLI's own code"));
        policy.add_arguments(&profile.unpack);
        let plan = policy.finish_helper(&pending.layout)?;
        let (mut cli, wiring) = watch::start(pending, &plan, Streams::Captured(b""))?;
        let ended = watch::until_end(&mut cli, wiring, None, Some(PATIENCE * 5))?;
        ensure!(
            ended.status == 0,
            "{} could not unpack itself:\n{}",
            profile.name,
            text::quoted(&String::from_utf8_lossy(&ended.stderr))
        );
        fs::rename(draft, &directory)?;
    }
    Ok(Some(directory))
}
