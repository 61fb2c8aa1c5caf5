//! `allow`: a person grants a host to a turn that is running.

use super::arguments::{Allow, typed_hosts};
use super::here::Here;
use crate::review::Past;
use crate::show;
use crate::turn::person;
use anyhow::{Context, Result, bail, ensure};
use policy::{Grants, HostPattern, Network, RequestRule, Role, config, lint};
use serde_json::json;
use store::{Step, Turn};

pub fn allow(here: &Here, Allow { host: asked, turn, always }: Allow) -> Result<()> {
    let Here { host, project, json } = here;
    let hosts = match asked.contains("://") {
        true => vec![policy::endpoint("that", asked.trim())?.into()],
        false => typed_hosts(&asked)?,
    };
    let names: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let past = match turn {
        Some(name) => Some(Past::named(&host.places, project, &name)?),
        None => only_running(here, &names)?,
    };
    let running = past.as_ref().filter(|past| past.is_running());
    if running.is_none() && !always {
        let what = past
            .map_or("no turn is running here".into(), |past| format!("{} has ended", past.title()));
        bail!("{what}. To grant it to later turns in this repository, add --always");
    }
    if let Some(past) = &past {
        check(here, past, &hosts)?;
        let is_here = project.state.ends_with(&past.began.project);
        ensure!(
            is_here || !always,
            "{} is another project's. Run this in {:?}",
            past.title(),
            past.began.dir
        );
    }
    hosts
        .iter()
        .filter_map(lint::host_flag)
        .for_each(|flag| show::note(format_args!("take care: {}", flag.why)));

    let seat = past.as_ref().and_then(|past| past.began.seat.as_deref());
    let table = always
        .then(|| config::add_hosts(&host.places, [&project.root, &project.checkout], seat, &hosts))
        .transpose()?;
    if let Some((past, log)) = running.and_then(|past| Some((past, past.log.as_ref()?))) {
        // It is on the record before it counts.
        if let Some((id, seat)) = past.began.turn.zip(seat) {
            let turn = Turn { id, seat: seat.into(), task: past.began.task };
            project.board()?.note_allowed(&person(), &turn, names.clone())?;
        }
        let allowed = Step::Allowed { hosts: names.clone(), by: person().to_string() };
        log.tell(allowed).with_context(|| format!("cannot reach {}", past.title()))?;
    }
    let report = json!({ "hosts": names, "turn": running.map(|past| &past.name), "table": table });
    show::report(*json, &report, |_| {
        let names = names.join(", ");
        running.iter().for_each(|past| {
            show::note(format_args!(
                "{} may now reach {names}{}",
                past.title(),
                limits(past, &hosts)
            ))
        });
        table.iter().for_each(|table| {
            show::note(format_args!("config.toml now grants {names}, under {table}"))
        });
    });
    Ok(())
}

/// The turn that is running or, of several, the one that was refused these hosts.
fn only_running(Here { host, project, .. }: &Here, hosts: &[String]) -> Result<Option<Past>> {
    let mut running = Past::recent(&host.places, project, 0)?;
    let names = Vec::from_iter(running.iter().map(|past| past.name.clone())).join(", ");
    if running.len() > 1 {
        running.retain(|past| {
            let mut traffic = past.refusals().traffic;
            let before = traffic.hosts.len();
            traffic.forget_refusals(hosts);
            traffic.hosts.len() < before
        });
        ensure!(running.len() == 1, "the turns {names} are running. Name one with --turn");
    }
    Ok(running.pop())
}

/// Those of `rules` that bear on any of `hosts`.
fn rules_for<'a>(hosts: &[HostPattern], rules: &'a [String]) -> Vec<&'a str> {
    let bears = |rule: RequestRule| {
        hosts.iter().any(|host| host.within(&rule.host).or(rule.host.within(host)).is_some())
    };
    rules.iter().map(String::as_str).filter(|rule| rule.parse().is_ok_and(bears)).collect()
}

/// What still keeps a running turn from these hosts.
fn limits(past: &Past, hosts: &[HostPattern]) -> String {
    let lists = past.began.requests.iter().map(|rules| rules_for(hosts, rules).join(", "));
    let lists = lists.filter(|list| !list.is_empty()).map(|list| format!(", only for {list}"));
    let is_an_address = |host: &HostPattern| {
        let host = host.first_endpoint().host;
        matches!(host, policy::Host::Address(_)) && !host.is_loopback()
    };
    let direct = ". A client that ignores the proxy may need the address granted before the start";
    lists.chain(hosts.iter().any(is_an_address).then(|| direct.into())).collect()
}

/// The role is read as it is now, so a person can widen it and ask again.
fn check(here: &Here, past: &Past, hosts: &[HostPattern]) -> Result<()> {
    if let Some(name) = &past.began.role {
        let asked = Grants { allow_host: Some(hosts.into()), ..Grants::default() };
        let left = Role::bound(Role::load(&here.host.places, name)?, asked, &Grants::default());
        let is_left =
            |host| left.hosts().any(|it| it == host) && left.network != Some(Network::None);
        if let Some(host) = hosts.iter().find(|host| !is_left(*host)) {
            bail!("the role {name} does not allow {host}. Widen it there first");
        }
        let now = Vec::from_iter(left.only_requests.iter().map(ToString::to_string));
        ensure!(
            !past.is_running()
                || rules_for(hosts, &now) == rules_for(hosts, &past.began.requests[1]),
            "the role {name} has other rules for requests there than {} began with. Start it again",
            past.title()
        );
    }
    let is_offline = past.began.offline && past.is_running();
    ensure!(
        !is_offline,
        "{} has no network at all. Start it again without `--network none`",
        past.title()
    );
    Ok(())
}
