//! `init`, `seat` and `shims`.

use super::arguments::SeatCommand;
use super::here::Here;
use crate::show;
use crate::turn::{self, person};
use adapters::{Credential, CredentialQuery};
use anyhow::Result;
use policy::{Capability, check_name, check_word};
use serde_json::json;
use store::Seat;

pub fn init(Here { project, json, .. }: &Here) -> Result<()> {
    let created = project.create_board()?;
    let (root, board) = (project.root.display(), project.board_path());
    let report = json!({ "project": root.to_string(), "board": board.to_string_lossy(), "created": created });
    let did = if created { "Made" } else { "There is already" };
    show::report(*json, &report, |_| {
        show::out(format_args!("{did} a board for {root} at {}", board.display()))
    });
    Ok(())
}

pub fn seat(Here { host, project, json }: &Here, command: SeatCommand) -> Result<()> {
    let board = project.board()?;
    match command {
        SeatCommand::Add { name, adapter, capability, model, effort, account } => {
            let profile = host.profiles.get(&adapter)?;
            model.iter().try_for_each(|model| check_word("a model", model))?;
            effort.iter().try_for_each(|effort| check_word("an effort", effort))?;
            account.iter().try_for_each(|account| check_name("an account", account))?;
            let query = CredentialQuery {
                written: &project.trees,
                places: &host.places,
                account: account.as_deref(),
                model: model.as_deref(),
            };
            if account.is_some() && Credential::find(&profile, query)?.is_none() {
                return Err(Credential::missing(&profile, query).into());
            }
            capability
                .role
                .iter()
                .try_for_each(|role| policy::Role::load(&host.places, role).map(drop))?;
            let dropped = effort
                .clone()
                .filter(|effort| profile.effort_named(effort, model.as_deref()).is_none());
            let executes = capability.capability == Capability::Execute;
            let role = capability.role;
            let seat = Seat { name: name.clone(), adapter, executes, role, model, effort, account };
            board.add_seat(&person(), seat)?;
            show::note(format_args!("added the seat {name}"));
            if let Some(effort) = dropped {
                show::note(format_args!(
                    "{} does not take the effort {effort}, so its turns leave that out",
                    profile.name
                ));
            }
            if let Err(missing) =
                turn::locate(host, project, &profile, profile.command.as_ref(), &[])
            {
                show::note(format_args!("it cannot run yet: {missing}"));
            }
        }
        SeatCommand::Remove { name } => board.remove_seat(&person(), &name)?,
        SeatCommand::List => {
            const COLUMNS: [&str; 7] =
                ["name", "adapter", "capability", "role", "model", "effort", "account"];
            let rows = board.seats()?.into_iter().map(|seat| {
                let Seat { name, adapter, executes, role, model, effort, account } = seat;
                let capability = Capability::of(executes).to_string();
                [Some(name), Some(adapter), Some(capability), role, model, effort, account]
            });
            if *json {
                let object = |row| serde_json::Value::from_iter(COLUMNS.into_iter().zip(row));
                show::json(&Vec::from_iter(rows.map(object)));
            } else {
                show::table(
                    &COLUMNS,
                    rows.map(|row| row.map(|cell| cell.unwrap_or("-".into())).into()),
                );
            }
        }
    }
    Ok(())
}

pub fn shims(directory: &std::path::Path) -> Result<()> {
    let kinds = crate::mooting::shims::install_for_good(directory)?;
    anyhow::ensure!(!kinds.is_empty(), "none of Mooting's CLIs is on PATH. Install one first");
    show::out(format_args!("Made shims for {} in {}", kinds.join(", "), directory.display()));
    if kinds.iter().any(|kind| !which::which(kind).is_ok_and(|found| policy::is_shim(&found))) {
        show::note(format_args!(
            "they contain nothing until they are first on PATH: export PATH={}:\"$PATH\"",
            policy::shell_word(&std::path::absolute(directory)?)
        ));
    }
    Ok(())
}
