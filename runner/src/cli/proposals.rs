//! `proposals`, `approve` and `reject`.

use super::arguments::Decide;
use super::here::Here;
use crate::show;
use crate::turn::person;
use anyhow::{Context, Result};
use policy::{Grants, text};
use store::{Check, Proposal, Seat, State, Verdict};

/// All that a decision covers.
pub fn describe(proposal: &Proposal) -> Result<String> {
    let Proposal { id, state, author, title, body, task, decision, .. } = proposal;
    let kind = if task.is_some() { "task" } else { "proposal" };
    let mut lines = vec![format!("{kind} {id} ({state}, from {author}): {}", text::line(title))];
    lines.extend((!body.is_empty()).then(|| text::quoted(body)));
    if let Some(task) = task {
        let Seat { name, adapter, role, model, effort, account, .. } = &task.seat;
        let settings = [("role", role), ("model", model), ("effort", effort), ("account", account)];
        let settings: String = settings
            .iter()
            .filter_map(|(what, value)| Some(format!(", {what} {}", value.as_ref()?)))
            .collect();
        lines.push(format!("  seat: {name} ({adapter}{settings})"));
        for (label, grants) in [("grants", &task.grants), ("its profile adds", &task.needs)] {
            let flags = serde_json::from_value::<Grants>(grants.clone())
                .context("cannot read the task's grants")?
                .flags();
            lines.extend(
                (!flags.is_empty()).then(|| format!("  {label}: {}", text::line(&flags.join(" ")))),
            );
        }
    }
    if let Some(task) = task {
        lines.extend(task.from.map(|id| format!("  carries out proposal {id}")));
        lines.extend(task.base.iter().map(|commit| format!("  starts at: {commit:.12}")));
        lines.extend(task.check.iter().map(|Check { command, retries }| {
            format!(
                "  check: {} (a failure goes back to the seat up to {})",
                text::line(command),
                text::counted(*retries as usize, "time")
            )
        }));
    }
    if let Some(decision) = decision {
        let did = if decision.verdict == Verdict::Yes { "approved" } else { "rejected" };
        lines.push(format!("  {did} by {}: {}", decision.by, text::line(&decision.reason)));
    }
    Ok(lines.join("\n"))
}

pub fn list(here: &Here, all: bool) -> Result<()> {
    let mut proposals = here.project.board()?.proposals(u32::MAX)?;
    proposals.retain(|proposal| all || proposal.state == State::Open);
    let described = proposals.iter().map(describe).collect::<Result<Vec<_>>>()?;
    show::report(here.json, &proposals, |_| match described.is_empty() {
        true => show::note("nothing waits for a decision"),
        false => show::out(described.join("\n\n")),
    });
    Ok(())
}

pub fn decide(here: &Here, Decide { mut ids, reason }: Decide, verdict: Verdict) -> Result<()> {
    ids.sort_unstable();
    ids.dedup();
    let decided = here.project.board()?.decide(&person(), &ids, verdict, &reason)?;
    let described = decided.iter().map(describe).collect::<Result<Vec<_>>>()?;
    let report =
        if let [one] = &decided[..] { serde_json::json!(one) } else { serde_json::json!(decided) };
    show::report(here.json, &report, |_| {
        show::out(described.join("\n\n"));
        for Proposal { id, .. } in
            decided.iter().filter(|it| it.task.is_none() && verdict == Verdict::Yes)
        {
            show::note(format_args!("to have it carried out: seatbox task start SEAT --from {id}"));
        }
    });
    Ok(())
}
